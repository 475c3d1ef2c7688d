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

/// nodes_for() finds one, in the graph or in a subgraph.
bool has_layer(const Graph& graph, const std::string& name);

/// Editor::run() calls this after each pass, so no pass needs to. `replaced` holds the values whose
/// readers the pass gave another.
void record_successors(Graph& graph, const Graph& before,
                       const std::unordered_map<ValueId, ValueId>& replaced);

}  // namespace foveal
