#include "backends/cuda/rewrites/rewrites.h"

#include "graph/pass.h"

namespace foveal::cuda {

void rewrite_for_gpu(Graph& graph, const Options& options) {
  // Layers that were asked for by name must keep their names.
  if (!options.keep_fp32.empty()) return;
  const PassContext context{Optimizations(options.disable), options};
  for (const PassStage stage :
       {PassStage::gpu_fuse, PassStage::gpu_merge, PassStage::gpu_rescale}) {
    run_passes(stage, graph, context);
  }
}

void rewrite_for_shapes(Graph& graph, const Options& options, const Target& target) {
  if (!options.keep_fp32.empty()) return;
  const PassContext context{target.optimizations, options, target.multiprocessors};
  run_passes(PassStage::gpu_sized, graph, context);
  if (target.specialized) run_passes(PassStage::gpu_tuned, graph, context);
}

std::optional<Graph> split_to_save_memory(Graph graph, const Options& options,
                                          const Target& target) {
  const std::size_t nodes = graph.nodes.size();
  run_passes(PassStage::gpu_split, graph, {target.optimizations, options, target.multiprocessors});
  return graph.nodes.size() > nodes ? std::optional(std::move(graph)) : std::nullopt;
}

}  // namespace foveal::cuda
