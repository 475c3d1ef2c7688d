#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"

// Users name layers as the model file does, but passes fuse and drop them. Graph::successors leads
// from such a name to the nodes that do the layer's work now.
namespace foveal {

/// The indices of the nodes with this name or an output of this name, and of those that took over
/// from one. None for an input, a constant, or a node that no output needs.
std::vector<int> nodes_for(const Graph& graph, const std::string& name);

/// The graph as it was before a pass, and the values that the pass replaced by others.
struct Predecessor {
  const std::vector<Node>& nodes;
  const Uses& uses;
  ValueId value_count;
  const std::unordered_map<ValueId, ValueId>& replaced;
};

/// Editor::run() calls this after each pass, so no pass needs to.
void record_successors(Graph& graph, const Predecessor& before);

}  // namespace foveal
