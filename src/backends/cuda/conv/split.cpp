#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "backends/cuda/conv/convolution.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

/// The names are those of conv/split.cuh.
struct SplitShape {
  int rows;
  int width;
  int warps;
  std::int64_t blocks;
  double cycles;

  std::size_t shared_bytes() const {
    return std::size_t{64} * warps * rows * (width % 16 == 0 ? width + 8 : width);
  }
};

std::vector<SplitShape> rank_shapes(const Convolution& conv, const Target& target) {
  const std::int64_t units = conv.weight_taps() * ceil_div(conv.inputs(), 32);
  std::vector<SplitShape> shapes;
  for (const int rows : {1, 2, 4}) {
    for (const int width : {8, 16, 24, 32, 40, 48, 64}) {
      const std::int64_t blocks =
          ceil_div(conv.pixels(), 16L * rows) * ceil_div(conv.outputs(), width);
      const double waves = std::ceil(static_cast<double>(blocks) / target.multiprocessors);
      std::optional<SplitShape> best;
      for (const int warps : {1, 2, 3, 4, 6, 8, 9, 12, 16, 18}) {
        const std::int64_t each = ceil_div(units, warps);
        const std::int64_t registers = each * (width / 2 + rows * 8) + rows * width / 2 + 28;
        SplitShape shape{rows, width, warps, blocks};
        if (each * (warps - 1) >= units || registers > std::min(2048 / round_up(warps, 4), 224L) ||
            shape.shared_bytes() > target.shared_bytes / 2 || rows * width > 32 * warps) {
          continue;
        }
        // Input bytes through L1, weights that load partly unseen, and the sum across warps. The
        // next kernel can start early only if this one leaves it half the registers.
        const auto load = static_cast<double>(warps * each);
        const bool crowds = waves * static_cast<double>(registers * warps) > 1024;
        shape.cycles = 900 + static_cast<double>(each * rows) * (20 + width / 2.0) +
                       waves * (load * rows * 20 + load * width * (crowds ? 1.6 : 0.6) +
                                warps * rows * width + 100);
        if (!best || shape.cycles < best->cycles) best = shape;
      }
      if (best && waves <= 3) shapes.push_back(*best);
    }
  }
  std::ranges::stable_sort(shapes, {}, &SplitShape::cycles);
  shapes.resize(std::min<std::size_t>(shapes.size(), 8));
  return shapes;
}

/// [8 outputs][unit][lane][8].
View weights_for(Lowering& op, const Convolution& conv, std::int64_t padded_outputs) {
  const std::int64_t per_tap = ceil_div(conv.inputs(), 32);
  const std::int64_t taps = conv.weight_taps();
  const std::int64_t inputs = conv.inputs();
  const std::int64_t outputs = conv.outputs();
  return tensor_core_weights(
      op, conv, "split", padded_outputs * taps * per_tap * 32, [=](const float* from, float* to) {
        for (std::int64_t output = 0; output < outputs; ++output) {
          for (std::int64_t input = 0; input < inputs; ++input) {
            float* place = to + (output / 8 * taps * per_tap + input / 32) * 256 + output % 8 * 32 +
                           input % 32;
            for (std::int64_t tap = 0; tap < taps; ++tap) place[tap * per_tap * 256] = *from++;
          }
        }
      });
}

std::vector<Candidate> split_candidates(Lowering& op, const Convolution& conv) {
  if (!op.target().specialized || !suits_tensor_cores(conv, op.target()) ||
      conv.inputs() % 8 != 0 || !conv.more_inputs.empty() || conv.second_conv) {
    return {};
  }
  std::vector<Candidate> candidates;
  for (const SplitShape& shape : rank_shapes(conv, op.target())) {
    const std::int64_t padded = round_up(conv.outputs(), shape.width);
    Kernel kernel = convolution_kernel("backends/cuda/conv/split.cuh", "split", conv, 2);
    kernel.reads("w", weights_for(op, conv, padded))
        .reads("bias", padded_bias(op, conv, padded))
        .constant("kRows", shape.rows)
        .constant("kWidth", shape.width)
        .block(shape.warps * 32)
        .grid(shape.blocks)
        .shared(shape.shared_bytes());
    candidates.push_back(
        {fmt::format("{}x{} over {} warps", shape.rows * 16, shape.width, shape.warps),
         {std::move(kernel)}});
  }
  // On Hopper, the GEMM's own split-K is as fast, if it can fill its tiles.
  const bool has_few = op.target().uses_hopper() ? conv.outputs() <= 32 && conv.pixels() <= 1024
                                                 : conv.pixels() <= 512;
  return with_likely(has_few ? 2 : 0, std::move(candidates));
}

const Family kSplitFamily(30, split_candidates);

}  // namespace
}  // namespace foveal::cuda
