#include "backends/cuda/rewrites/rewrites.h"

#include "core/optimizations.h"
#include "graph/passes/passes.h"

namespace foveal::cuda {

void rewrite_for_gpu(Graph& graph, const Options& options) {
  // Layers that were asked for by name must keep their names.
  if (!options.keep_fp32.empty()) return;
  const Optimizations enabled(options.disable);
  if (enabled.has(Optimization::fuse_layers)) {
    // Before merging, which the dense convolutions can then take part in.
    if (options.precision.value_or(Precision::fp16) == Precision::fp16) join_separable_convs(graph);
    fuse_expectations(graph);
    remove_dead_nodes(graph);
  }
  if (enabled.has(Optimization::merge_convs)) {
    merge_sibling_convs(graph);
    remove_dead_nodes(graph);
  }
}

}  // namespace foveal::cuda
