#include "core/optimizations.h"

#include <algorithm>
#include <optional>

#include "core/error.h"

namespace foveal {
namespace {

struct Switch {
  std::string_view name;
  /// Absent for a Pass's switch, which is named here only if its place in the list matters.
  std::optional<Optimization> id;
};

std::vector<Switch>& switches() {
  using enum Optimization;
  static std::vector<Switch> all{
      {"fold-scales"},
      {"rebatch", rebatch},
      {"merge-convs"},
      {"fuse-elementwise", fuse_elementwise},
      {"fuse-epilogue", fuse_epilogue},
      {"fuse-layers"},
      {"pair-convs", pair_convs},
      {"fuse-upsample", fuse_upsample},
      {"skip-concat", skip_concat},
      {"concat-in-place", concat_in_place},
      {"split-batch"},
      {"reuse-memory", reuse_memory},
      {"own-conv", own_conv},
      {"gemm", gemm},
      {"flash-attention", flash_attention},
      {"hopper", hopper},
      {"cudnn", cudnn},
      {"cuda-graph", cuda_graph},
      {"overlap", overlap},
      {"early-launch", early_launch},
      {"exact-scales"},
      {"exact-weights", exact_weights},
  };
  return all;
}

}  // namespace

void register_optimization(std::string_view name) {
  if (std::ranges::count(switches(), name, &Switch::name) == 0) switches().push_back({name});
}

std::vector<std::string_view> optimization_names() {
  std::vector<std::string_view> names;
  for (const Switch& entry : switches()) names.push_back(entry.name);
  return names;
}

Optimizations::Optimizations(const std::vector<std::string>& disabled) {
  const std::vector<std::string_view> names = optimization_names();
  for (const std::string& name : disabled) {
    if (const auto found = std::ranges::find(names, name); found != names.end()) {
      off_.push_back(*found);
    } else if (name == "all") {
      off_ = names;
    } else {
      fail("unknown optimization \"{}\": use all, {}", name, fmt::join(names, ", "));
    }
  }
}

bool Optimizations::has(Optimization optimization) const {
  return std::ranges::none_of(switches(), [&](const Switch& entry) {
    return entry.id == optimization && !has(entry.name);
  });
}

bool Optimizations::has(std::string_view name) const { return std::ranges::count(off_, name) == 0; }

}  // namespace foveal
