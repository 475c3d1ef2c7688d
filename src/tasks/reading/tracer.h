#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "tasks/reading/formula.h"

namespace foveal::reading {

/// Follows one element of a graph's output back to the last layers, and gives it as a formula of
/// their elements. Operators that only move data leave no mark, so the result is the same however
/// an exporter arranged them. No weights are read and nothing is run.
///
/// Where the data chooses a row, as after a TopK or an NMS, any row would do. The trace takes the
/// one that lies a given fraction along the axis, and so the same one in every tensor.
class Tracer {
 public:
  /// `graph` is specialized, and must outlive the tracer and its formulas.
  explicit Tracer(const Graph& graph);

  /// `fraction` is from 0 to under 1.
  Formula trace(std::size_t output, Index index, double fraction);

 private:
  /// The graph, or a subgraph of an If or a Loop.
  struct Scope {
    const Graph& graph;
    Uses uses;
    Scope* parent = nullptr;
    const Node* owner = nullptr;
    std::map<const Graph*, std::unique_ptr<Scope>> children;
    std::map<std::pair<ValueId, Index>, TermPtr> traced;

    void forget();
  };

  /// One element of one of a node's outputs.
  struct Element {
    Scope& scope;
    const Node& node;
    std::size_t output;
    const Index& index;

    /// Sizes that are not known are -1. If even the rank is not, it is taken as `rank`.
    Shape shape_of(ValueId id, std::size_t rank) const;
    Shape input_shape(std::size_t input, std::size_t rank) const;
    Shape shape() const { return shape_of(node.outputs[output], index.size()); }
    TermPtr leaf(Term::Kind kind, std::int64_t count = 0) const;
  };

  TermPtr term_at(Scope& scope, ValueId id, Index index);
  TermPtr from_outside(Scope& scope, ValueId id, const Index& index);
  TermPtr input_at(const Element& at, std::size_t input, Index index);
  /// The element of an input that is broadcast to `at`.
  TermPtr broadcast(const Element& at, std::size_t input);
  /// The input's element, where the data chooses its place along `axes`.
  TermPtr pick(const Element& at, std::size_t input, Index index, const std::vector<int>& axes);

  // Each of these gives null for a node that it cannot follow. In tracer.cpp:
  TermPtr follow(const Element& at);
  TermPtr follow_arithmetic(const Element& at);
  TermPtr follow_reduction(const Element& at);
  TermPtr follow_layer(const Element& at);
  TermPtr follow_conversion(const Element& at);
  TermPtr follow_subgraph(const Element& at);
  TermPtr follow_efficient_nms(const Element& at);
  // In tracer_moves.cpp:
  TermPtr follow_move(const Element& at);
  TermPtr follow_reshape(const Element& at);
  TermPtr follow_concat(const Element& at);
  TermPtr follow_gather(const Element& at);
  TermPtr follow_scatter(const Element& at);

  Scope root_;
  double fraction_ = 0;
  int depth_ = 0;
  /// Bounds the work, whatever the graph.
  std::int64_t steps_left_;
};

/// The element at `flat` in row-major order. The innermost unknown size takes all that is left.
Index unravel(std::int64_t flat, const Shape& shape);

}  // namespace foveal::reading
