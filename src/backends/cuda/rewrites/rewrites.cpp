#include "backends/cuda/rewrites/rewrites.h"

#include "backends/cpu/cpu_backend.h"
#include "core/log.h"
#include "graph/lineage.h"
#include "graph/pass.h"
#include "graph/passes/passes.h"

namespace foveal::cuda {

void rewrite_for_gpu(Graph& graph, const Options& options) {
  const PassContext context{Optimizations(options.disable), options};
  absorb_quantization(graph, cpu::evaluate, context.enabled);
  for (const PassStage stage :
       {PassStage::gpu_fuse, PassStage::gpu_merge, PassStage::gpu_rescale}) {
    run_passes(stage, graph, context);
  }
  for (const std::string& name : options.keep_fp32) {
    if (has_layer(graph, name)) continue;
    log(LogLevel::warning,
        "--keep-fp32 has no effect on \"{}\": it is an input, a constant or unused", name);
  }
}

void rewrite_for_shapes(Graph& graph, const Options& options, const Target& target) {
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
