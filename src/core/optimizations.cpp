#include "core/optimizations.h"

#include <algorithm>
#include <array>

#include "core/error.h"

namespace foveal {
namespace {

constexpr auto kNames = std::to_array<std::string_view>(
    {"fold-scales", "rebatch",      "merge-convs",   "fuse-elementwise", "fuse-epilogue",
     "fuse-layers", "pair-convs",   "fuse-upsample", "skip-concat",      "concat-in-place",
     "split-batch", "reuse-memory", "own-conv",      "hopper",           "cudnn",
     "cuda-graph",  "overlap",      "early-launch",  "exact-scales",     "exact-weights"});

}  // namespace

std::span<const std::string_view> optimization_names() { return kNames; }

Optimizations::Optimizations(const std::vector<std::string>& disabled) {
  for (const std::string& name : disabled) {
    if (const auto* found = std::ranges::find(kNames, name); found != kNames.end()) {
      off_.set(found - kNames.begin());
    } else if (name == "all") {
      off_.set();
    } else {
      fail("unknown optimisation \"{}\": use all, {}", name, fmt::join(kNames, ", "));
    }
  }
}

}  // namespace foveal
