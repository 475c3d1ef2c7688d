#include "backends/cuda/rewrites/rewrites.h"

#include "core/error.h"
#include "core/optimizations.h"
#include "graph/pass.h"

namespace foveal::cuda {

void rewrite_for_gpu(Graph& graph, const Options& options) {
  // Layers that were asked for by name must keep their names.
  if (!options.keep_fp32.empty()) return;
  const Optimizations enabled(options.disable);
  const bool half = options.precision.value_or(Precision::fp16) == Precision::fp16;
  for (const PassStage stage :
       {PassStage::gpu_fuse, PassStage::gpu_merge, PassStage::gpu_rescale}) {
    run_passes(stage, graph, enabled, half);
  }
}

void rewrite_for_shapes(Graph& graph, const Options& options, const Target& target) {
  if (!options.keep_fp32.empty()) return;
  if (target.optimizations.has(Optimization::skip_concat)) distribute_over_concats(graph);
  if (target.optimizations.has(Optimization::own_conv)) {
    widen_pointwise_convs(graph, choose_storage(graph, options), target);
  }
}

void refuse_on_host(const Node& node, std::span<const Tensor* const> /*inputs*/,
                    std::span<const Tensor> /*outputs*/) {
  fail<Unsupported>("{} runs only on a GPU; use --disable all", node.label());
}

}  // namespace foveal::cuda
