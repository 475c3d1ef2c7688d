#pragma once

#include <deque>
#include <vector>

#include "graph/graph.h"

namespace foveal::cuda {

/// Adds nodes to a specialised graph, each as soon as its inputs exist. Until finish(), the graph's
/// own nodes stay where they are, and may be changed in place.
class Splicer {
 public:
  explicit Splicer(Graph& graph) : graph_(graph), uses_(graph) {}

  /// Of the graph as it was.
  const Uses& uses() const { return uses_; }
  /// Null for inputs and constants.
  const Node* producer(ValueId id) const;
  /// Gives `node` one output, with its type and shape, and returns that.
  ValueId add(Node node);
  /// Puts the nodes in order, and removes those that nothing reads.
  void finish();

 private:
  struct Added {
    Node node;
    /// It follows this many of the graph's own nodes.
    int after;
  };

  const Added* added_for(ValueId id) const;

  Graph& graph_;
  Uses uses_;
  ValueId first_new_value_ = static_cast<ValueId>(graph_.values.size());
  std::deque<Added> added_;
};

/// A Concat of `parts` in the place of `node`, with its name and outputs.
Node concat_for(const Node& node, std::vector<ValueId> parts, int axis);

}  // namespace foveal::cuda
