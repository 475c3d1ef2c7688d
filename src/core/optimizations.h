#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace foveal {

/// What `--disable` can switch off, to find the cause of a wrong or slow result.
/// docs/engines.md says what each does. A Pass is not listed here: it registers its own switch.
enum class Optimization : std::uint8_t {
  rebatch,
  fuse_elementwise,
  fuse_epilogue,
  pair_convs,
  fuse_upsample,
  skip_concat,
  concat_in_place,
  reuse_memory,
  own_conv,
  gemm,
  flash_attention,
  hopper,
  cudnn,
  cuda_graph,
  overlap,
  early_launch,
  exact_weights,
};

/// Adds a switch, unless there is one of that name. Only while the library loads.
void register_optimization(std::string_view name);

/// In the order that --help lists them.
std::vector<std::string_view> optimization_names();

class Optimizations {
 public:
  Optimizations() = default;
  /// All but those named. Throws InvalidInput for an unknown name.
  explicit Optimizations(const std::vector<std::string>& disabled);

  bool has(Optimization optimization) const;
  bool has(std::string_view name) const;

 private:
  std::vector<std::string_view> off_;
};

}  // namespace foveal
