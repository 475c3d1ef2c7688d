#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace foveal {

/// Tracks where a batch's rows lie in each value of a specialised graph.
class RowTracker {
 public:
  /// `rows` is at least 2, so that the batch cannot be mistaken for any other axis of size 1.
  RowTracker(const Graph& graph, const std::vector<bool>& batched, std::int64_t rows);

  /// Takes the nodes in order. False unless each element that the node writes provably comes from
  /// one row, in the same way for every row.
  bool follow(const Node& node);
  /// The value's first axis is the batch.
  bool leads(ValueId id) const;

 private:
  /// An element belongs to row `index[axis] / inner % rows`.
  struct Place {
    int axis = 0;
    std::int64_t inner = 1;
    friend bool operator==(const Place&, const Place&) = default;
  };

  bool has_rows(ValueId id) const { return id != kNoValue && strides_[id] != 0; }
  const Shape& shape(ValueId id) const { return graph_[id].shape.value(); }
  int rank(ValueId id) const { return static_cast<int>(shape(id).size()); }
  std::optional<Place> place_of(ValueId id) const;
  /// The value has its rows at `place`, or offers the same elements to every row there.
  bool fits(ValueId id, Place place) const;

  // Each gives the axis of the outputs that holds the rows, which lie at `at` in `source`, or -1.
  int result_axis(const Node& node, ValueId source, Place at) const;
  int of_first_operand(const Node& node, int axis) const;
  int of_window(const Node& node, int axis) const;
  int of_reduction(const Node& node, int axis) const;
  int of_product(const Node& node, ValueId source, Place at) const;
  int of_einsum(const Node& node, ValueId source, Place at) const;
  /// An attribute that later operator sets turned into an input.
  std::vector<std::int64_t> ints(const Node& node, const char* attribute, std::size_t input) const;

  const Graph& graph_;
  Uses uses_;
  std::int64_t rows_;
  /// Element `i` of a value belongs to row `i / stride % rows`, which no Reshape changes. 0 for a
  /// value that does not depend on the rows.
  std::vector<std::int64_t> strides_;
};

}  // namespace foveal
