#pragma once

#include <optional>
#include <string_view>

#include "backends/cuda/lowering.h"
#include "backends/cuda/ops/rows.h"

namespace foveal::cuda {

/// A reduction, as expressions of device code in the computed type V.
struct Reduction {
  /// Of an element `v` and the row's `centre`.
  std::string_view prepare = "v";
  /// Of two partial results `p` and `q`.
  std::string_view combine = "p + q";
  std::string_view identity = "0";
  /// Of the total `v`, the row's length `n` and its `centre`.
  std::string_view finish = "v";
};

constexpr Reduction kSum{};
constexpr Reduction kMean{.finish = "v / n"};
constexpr Reduction kMax{.combine = "larger(p, q)", .identity = "lowest<V>()"};
constexpr Reduction kMin{.combine = "smaller(p, q)", .identity = "highest<V>()"};

/// `y` and `centre` have the rank of `x`, with size 1 on the masked axes. The order of the
/// additions is fixed, so equal inputs give equal results.
void reduce(Lowering& op, const Reduction& reduction, const View& x, const AxisMask& mask,
            const View& y, const std::optional<View>& centre = {});

/// The same into scratch memory of the computed type.
View reduced(Lowering& op, const Reduction& reduction, const View& x, const AxisMask& mask,
             const std::optional<View>& centre = {});

/// The type that kernels compute a stored type in.
constexpr DType computed_type(DType stored) {
  return stored == DType::f16 || stored == DType::bf16 ? DType::f32 : stored;
}

}  // namespace foveal::cuda
