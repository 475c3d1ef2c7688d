#pragma once

#include "foveal/options.h"
#include "graph/graph.h"

namespace foveal::cuda {

/// The rewrites that pay only on a GPU. They hold for every input shape.
void rewrite_for_gpu(Graph& graph, const Options& options);

/// A narrow 1x1 convolution and a depthwise one with nothing between them, in either order, become
/// one dense convolution: on tensor cores it costs no more than either.
void join_separable_convs(Graph& graph);

/// Convolutions that read one tensor through the same window, and end in the same activation,
/// become one wider convolution and a Split.
void merge_sibling_convs(Graph& graph);

/// A Softmax whose result is only summed with constant weights, as in the box distributions of
/// YOLO's heads, becomes foveal.Expectation.
void fuse_expectations(Graph& graph);

}  // namespace foveal::cuda
