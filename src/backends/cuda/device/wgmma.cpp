#include "backends/cuda/device/wgmma.h"

#include <fmt/format.h>

namespace foveal::cuda {

std::string Wgmma::source() const {
  const int count = width / 2;
  std::string sums;
  std::string operands;
  for (int sum = 0; sum < count; ++sum) {
    const char* comma = sum > 0 ? ", " : "";
    sums += fmt::format("{}%{}", comma, sum);
    operands += fmt::format(R"({}"+f"(accumulators[{}][{}]))", comma, sum / 4, sum % 4);
  }
  const int first = count + 2;
  const std::string left = left_in_registers ? fmt::format("{{%{}, %{}, %{}, %{}}}", first,
                                                           first + 1, first + 2, first + 3)
                                             : fmt::format("%{}", first);
  // Only 16-bit factors have flags for transposing, and only those in shared memory.
  const bool half = dtype == DType::f16;
  const std::string flags =
      half ? fmt::format("{}, {:d}", left_in_registers ? "" : ", 0", right_transposed) : "";
  return fmt::format(
      R"(#include "backends/cuda/device/hopper.cuh"
FOVEAL_DEVICE void multiply{name}_async(float (&accumulators)[{blocks}][4], {parameter}, u64 right, bool adds = true) {{
  asm volatile("{{ .reg .pred add; setp.ne.b32 add, %{adds}, 0;"
               "wgmma.mma_async.sync.aligned.m64n{width}{types} {{{sums}}}, {left}, %{right}, add, 1, 1{flags}; }}"
               : {operands} : "l"(right), "r"(int(adds)), {inputs});
}}
)",
      fmt::arg("name", right_transposed ? "_transposed" : ""), fmt::arg("blocks", width / 8),
      fmt::arg("parameter", left_in_registers ? "const u32 (&left)[4]" : "u64 left"),
      fmt::arg("adds", count + 1), fmt::arg("width", width),
      fmt::arg("types", half ? "k16.f32.f16.f16" : "k8.f32.tf32.tf32"), fmt::arg("sums", sums),
      fmt::arg("left", left), fmt::arg("right", count), fmt::arg("flags", flags),
      fmt::arg("operands", operands),
      fmt::arg("inputs", left_in_registers
                             ? R"("r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]))"
                             : R"("l"(left))"));
}

}  // namespace foveal::cuda
