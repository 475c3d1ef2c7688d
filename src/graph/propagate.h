#pragma once

#include <vector>

#include "graph/inference.h"
#include "graph/ops/shape_rules.h"

namespace foveal {

/// Carries what is known of a graph's inputs and captures through to its outputs, folding what
/// that settles, as specialize() describes. `evaluate` may be empty. ValueIds stay valid.
void propagate(Graph& graph, const Evaluator& evaluate);

/// Propagates into the subgraphs of an If or a Loop, replaces them with the results, and returns
/// the node's outputs. Its captures may follow its inputs.
std::vector<Value> propagate_into(Node& node, Operands inputs, const Evaluator& evaluate);

/// The node's inputs, then its captures.
std::vector<const Value*> operands_of(const Graph& graph, const Node& node);

/// Two runs of the node may differ.
bool is_random(const Node& node);

}  // namespace foveal
