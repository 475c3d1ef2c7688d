#pragma once

#include <optional>
#include <span>

#include "backends/cuda/storage.h"
#include "backends/cuda/target.h"
#include "foveal/options.h"
#include "graph/graph.h"

namespace foveal::cuda {

/// The rewrites that pay only on a GPU. They hold for every input shape.
void rewrite_for_gpu(Graph& graph, const Options& options);

/// Those that depend on the sizes in a specialised graph. They bring new kernels and weights, so
/// they are for tuned plans.
void rewrite_for_shapes(Graph& graph, const Options& options, const Target& target);

/// A narrow 1x1 convolution and a depthwise one with nothing between them, in either order, become
/// one dense convolution: on tensor cores it costs no more than either.
void join_separable_convs(Graph& graph);

/// Convolutions that read one tensor through the same window, and end in the same activation,
/// become one wider convolution and a Split.
void merge_sibling_convs(Graph& graph);

/// A Softmax whose result is only summed with constant weights, as in the box distributions of
/// YOLO's heads, becomes foveal.Expectation.
void fuse_expectations(Graph& graph);

/// A photo's pixels are scaled by a power of two, which fp16 holds exactly, and the rest of their
/// scale moves into the weights of the first convolution.
void keep_pixels_exact(Graph& graph);

/// Weights that were quantised become whole numbers again, which fp16 holds exactly, and their
/// scale multiplies the convolution's sums.
void keep_quantised_weights_exact(Graph& graph);

/// An activation or expectation of a Concat of convolutions' results, seen through any views, is
/// applied to each result instead. A detector's head then writes its scores where they are wanted.
void distribute_over_concats(Graph& graph);

/// A 1x1 convolution takes in the Concat or upsampling beside it, as foveal.Pointwise. It reads
/// narrow parts where they lie, and convolves an upsampled part before the upsampling.
void widen_pointwise_convs(Graph& graph, const Storage& storage, const Target& target);

/// A specialised graph in which the layers around the largest tensors run on a part of the batch at
/// a time, so that those tensors never exist whole. Nothing if there are none.
std::optional<Graph> split_large_batches(const Graph& graph, const Options& options,
                                         const Target& target);

/// NativeOp::run for the operators that these rewrites make.
void refuse_on_host(const Node& node, std::span<const Tensor* const> inputs,
                    std::span<const Tensor> outputs);

}  // namespace foveal::cuda
