#include "core/optimizations.h"

#include <algorithm>
#include <array>

#include "core/error.h"

namespace foveal {

std::span<const OptimizationInfo> all_optimizations() {
  static constexpr auto kAll = std::to_array<OptimizationInfo>({
      {"fold-scales", "batch norm and constant scales fold into weights"},
      {"rebatch", "a model exported for one image takes a batch in one pass"},
      {"merge-convs", "convolutions that read one tensor run as one"},
      {"fuse-elementwise", "a chain of elementwise operators runs as one kernel"},
      {"fuse-epilogue", "activations and residuals run inside the convolution before them"},
      {"fuse-layers", "neighbouring layers share a kernel"},
      {"concat-in-place", "producers write straight into a Concat's result"},
      {"reuse-memory", "tensors that are never live together share memory"},
      {"own-conv", "foveal's tensor-core convolutions are candidates"},
      {"hopper", "kernels that use Hopper's matrix and copy instructions are candidates"},
      {"cudnn", "cuDNN's convolutions are candidates"},
      {"cuda-graph", "a plan replays as a CUDA graph"},
      {"overlap", "independent branches run at the same time"},
      {"early-launch", "a kernel starts loading its weights before its input is ready"},
  });
  return kAll;
}

Optimizations::Optimizations(const std::vector<std::string>& disabled) {
  const auto all = all_optimizations();
  for (const std::string& name : disabled) {
    const auto found = std::ranges::find(all, name, &OptimizationInfo::name);
    if (found != all.end()) {
      off_.set(found - all.begin());
    } else if (name == "all") {
      off_.set();
    } else {
      std::vector<std::string_view> names;
      for (const OptimizationInfo& info : all) names.push_back(info.name);
      fail("unknown optimisation \"{}\": use all, {}", name, fmt::join(names, ", "));
    }
  }
}

}  // namespace foveal
