#pragma once

#include <optional>
#include <span>

#include "core/optimizations.h"
#include "graph/graph.h"
#include "graph/inference.h"

namespace foveal {

/// The passes that hold for every input shape, for back ends that compute in float: folds
/// constants, turns quantized operators into float ones, folds batch norm, scales, bias and padding
/// into Conv, ConvTranspose and Gemm, and drops what does nothing. The result is plain ONNX,
/// though a LayerNormalization may have a later opset than the rest.
void simplify(Graph& graph, const Evaluator& evaluate, const Optimizations& enabled);

bool is_quantized(const Graph& graph);

/// The part of simplify() that turns quantized operators into float ones. Values are no longer
/// rounded, but are still clamped to their quantized range.
void dequantize(Graph& graph, const Evaluator& evaluate);

/// For a graph that takes a batch of 1 at `input_shapes`: a graph whose first axis takes any size,
/// if each row provably gets the result that it would get alone. Its other sizes are fixed.
std::optional<Graph> rebatch(const Graph& graph, std::span<const Shape> input_shapes,
                             const Evaluator& evaluate);

/// Removes the nodes that no output depends on or whose results have become constants, and frees
/// constants that nothing reads. ValueIds stay valid.
void remove_dead_nodes(Graph& graph);

}  // namespace foveal
