#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace foveal {

/// Runs one node on host tensors: its inputs (null where left out), then its captures. It is passed
/// in because graph/ knows no back end.
using Evaluator =
    std::function<std::vector<Tensor>(const Node& node, std::span<const Tensor* const> inputs)>;

/// Each output's type and shape, as far as the inputs' types, shapes and constants settle them.
/// Throws InvalidInput, naming the node and its input shapes, if those do not fit.
std::vector<Value> infer_node(const Node& node, std::span<const Value* const> inputs);

/// Computes the operators of shape arithmetic in microseconds, where starting an Evaluator takes a
/// millisecond. Shape and Size need no constant input. Returns nothing if it cannot.
std::optional<std::vector<Tensor>> evaluate_quickly(const Node& node,
                                                    std::span<const Value* const> inputs);

/// The graph for these input shapes: shape arithmetic and constants are folded, an If whose
/// condition is known is replaced by its branch, and dead nodes are gone. Every value that remains
/// is static unless its size depends on the data. Constants keep their memory, so that back ends
/// can share weights between shapes.
Graph specialize(const Graph& graph, std::span<const Shape> input_shapes,
                 const Evaluator& evaluate);

}  // namespace foveal
