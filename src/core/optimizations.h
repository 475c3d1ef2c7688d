#pragma once

#include <bitset>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace foveal {

/// What `--disable` can switch off, to find the cause of a wrong or slow result.
/// docs/performance.md says what each does.
enum class Optimization : std::uint8_t {
  fold_scales,
  rebatch,
  merge_convs,
  fuse_elementwise,
  fuse_epilogue,
  fuse_layers,
  pair_convs,
  fuse_upsample,
  skip_concat,
  concat_in_place,
  split_batch,
  reuse_memory,
  own_conv,
  hopper,
  cudnn,
  cuda_graph,
  overlap,
  early_launch,
  exact_scales,
  exact_weights,
};

/// In the order of Optimization.
std::span<const std::string_view> optimization_names();

class Optimizations {
 public:
  Optimizations() = default;
  /// All but those named. Throws InvalidInput for an unknown name.
  explicit Optimizations(const std::vector<std::string>& disabled);

  bool has(Optimization optimization) const { return !off_[static_cast<int>(optimization)]; }

 private:
  std::bitset<32> off_;
};

}  // namespace foveal
