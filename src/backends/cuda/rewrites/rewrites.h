#pragma once

#include <optional>
#include <span>

#include "backends/cuda/storage.h"
#include "foveal/options.h"
#include "gpu/target.h"
#include "graph/graph.h"

namespace foveal::cuda {

/// The passes that pay only on a GPU. They hold for every input shape.
void rewrite_for_gpu(Graph& graph, const Options& options);

/// Those that depend on the sizes in a specialized graph. They bring new kernels and weights, so
/// they are for tuned plans.
void rewrite_for_shapes(Graph& graph, const Options& options, const Target& target);

/// An activation or soft-argmax of a Concat of convolutions' results, seen through any views, is
/// applied to each result instead. A detector's head then writes its scores where they are wanted.
void distribute_over_concats(Graph& graph);

/// A 1x1 convolution takes in the Concat or upsampling beside it, as foveal.Pointwise. It reads
/// narrow parts where they lie, and convolves an upsampled part before the upsampling.
void widen_pointwise_convs(Graph& graph, const Storage& storage, const Target& target);

/// A specialized graph in which the layers around the largest tensors run on a part of the batch at
/// a time, so that those tensors never exist whole. Nothing if there are none.
std::optional<Graph> split_large_batches(const Graph& graph, const Options& options,
                                         const Target& target);

/// NativeOp::run for the operators that these rewrites make.
void refuse_on_host(const Node& node, std::span<const Tensor* const> inputs,
                    std::span<const Tensor> outputs);

}  // namespace foveal::cuda
