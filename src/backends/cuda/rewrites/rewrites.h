#pragma once

#include <optional>

#include "foveal/options.h"
#include "gpu/target.h"
#include "graph/graph.h"

// Runs the GPU's stages of PassStage. The passes register themselves.
namespace foveal::cuda {

/// Takes in a simplified graph's Q/DQ nodes, then runs the passes that hold for every input shape.
void rewrite_for_gpu(Graph& graph, const Options& options);

/// Those that depend on the sizes in a specialized graph.
void rewrite_for_shapes(Graph& graph, const Options& options, const Target& target);

/// The graph after PassStage::gpu_split. Nothing if no layer was split.
std::optional<Graph> split_to_save_memory(Graph graph, const Options& options,
                                          const Target& target);

}  // namespace foveal::cuda
