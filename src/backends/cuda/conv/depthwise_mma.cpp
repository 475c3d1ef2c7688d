// Candidates from depthwise_mma.cuh, which explains strips, bands and planes.

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "backends/cuda/conv/convolution.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

constexpr std::string_view kDepthwiseMma = "depthwise-mma";
const RegisterOptimization kDepthwiseMmaSwitch(kDepthwiseMma);

/// Eight results then need 16 inputs, which is one product's depth.
constexpr std::int64_t kWidestWindow = 9;
/// Up to here plain arithmetic keeps up with memory, and has the weights in fp32.
constexpr std::int64_t kPlainTaps = 25;
/// A warp holds all the lines of a strip in registers.
constexpr std::int64_t kLongestRun = 16;

struct PlaneTile {
  std::int64_t channels;
  std::int64_t strips;
  std::int64_t run;

  std::int64_t blocks(const Convolution& conv) const {
    const Shape& y = conv.y.shape;
    const std::int64_t bands = y[0] * ceil_div(y[2], run) * ceil_div(y[3], strips * 8);
    return ceil_div(bands, 8 / strips) * (y[1] / channels);
  }
};

/// The longest run that gives each multiprocessor `blocks` blocks.
PlaneTile plane_tile(const Convolution& conv, const Target& target, std::int64_t channels,
                     std::int64_t blocks) {
  const std::int64_t height = conv.y.shape[2];
  const std::int64_t needed = ceil_div(conv.y.shape[3], 8);
  // The widest band that leaves no more than an eighth of its strips idle, or else a narrow one.
  auto strips =
      static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(std::min<std::int64_t>(needed, 8)));
  while (strips > 2 && (round_up(needed, strips) - needed) * 8 > round_up(needed, strips))
    strips /= 2;
  for (std::int64_t runs = ceil_div(height, kLongestRun);; ++runs) {
    const PlaneTile tile{channels, strips, round_up(ceil_div(height, runs), 2)};
    if (tile.run <= 4 || tile.blocks(conv) >= blocks * target.multiprocessors) return tile;
  }
}

View toeplitz_weights(Lowering& op, const Convolution& conv) {
  const std::int64_t lines = conv.outputs() * conv.window[0];
  const std::int64_t width = conv.window[1];
  return packed_weights(op, conv, "toeplitz", DType::f16, lines * (width + 2) * 2,
                        [=](const float* from, float* to) {
                          for (std::int64_t item = 0; item < lines * width; ++item) {
                            float* entry = to + (item / width * (width + 2) + item % width) * 2;
                            entry[1] = entry[2] = from[item];
                          }
                        });
}

Kernel plane_kernel(Lowering& op, const Convolution& conv, const PlaneTile& tile) {
  const std::int64_t lines = round_up(tile.run + conv.window[0] - 1, 2);
  // In 16-byte units. The padding puts the 8 strips, and the groups of 8 planes, in different
  // banks.
  std::int64_t band = lines * (tile.strips + 1);
  while (tile.strips < 8 && band % 8 != tile.strips) ++band;
  const std::int64_t groups = tile.channels / 8;
  const std::int64_t group = 8 * (8 / tile.strips) * band + 8 / groups;
  const std::int64_t weight_bytes = tile.channels * conv.window[0] * (conv.window[1] + 2) * 4;

  Kernel kernel =
      convolution_kernel("backends/cuda/conv/depthwise_mma.cuh", "depthwise_mma", conv, 1);
  return kernel.reads("w", toeplitz_weights(op, conv))
      .reads("bias", padded_bias(op, conv, conv.outputs()))
      .constant("kChannels", tile.channels)
      .constant("kStrips", tile.strips)
      .constant("kRun", tile.run)
      .constant("kLines", lines)
      .constant("kBandWords", band * 4)
      .constant("kGroupWords", group * 4)
      .shared(weight_bytes + groups * group * 16)
      .block(static_cast<int>(tile.channels) * 16, tile.channels == 16 ? 3 : 0)
      .grid(tile.blocks(conv));
}

bool suits_planes(const Convolution& conv, const Target& target) {
  // A window as large as the image, as in a face embedder, would leave nearly every strip idle.
  if (conv.y.shape.back() < 4) return false;
  const auto is_packed = [](const View& view) {
    return view.dtype == DType::f16 && has_aligned_pixels(view);
  };
  return target.specialized && target.optimizations.has(kDepthwiseMma) && is_plain(conv) &&
         conv.precision == Precision::fp16 && !conv.second_conv && conv.groups == conv.inputs() &&
         conv.groups == conv.outputs() && conv.strides == Shape{1, 1} &&
         conv.dilations == Shape{1, 1} && conv.taps() > kPlainTaps &&
         std::ranges::max(conv.window) <= kWidestWindow && is_packed(conv.x) && is_packed(conv.y);
}

std::vector<Candidate> depthwise_mma_candidates(Lowering& op, const Convolution& conv) {
  const Target& target = op.target();
  if (!suits_planes(conv, target)) return {};
  std::vector<Candidate> candidates;
  for (const auto& [channels, blocks] : {std::pair{16, 2}, {32, 1}, {16, 1}, {16, 5}, {8, 4}}) {
    if (conv.outputs() % channels != 0) continue;
    const PlaneTile tile = plane_tile(conv, target, channels, blocks);
    const std::string name = fmt::format("{}x{}x{} in planes", tile.run, tile.strips * 8, channels);
    if (std::ranges::count(candidates, name, &Candidate::name) > 0) continue;
    Kernel kernel = plane_kernel(op, conv, tile);
    if (kernel.shared_bytes() <= target.shared_bytes)
      candidates.push_back({name, {std::move(kernel)}});
  }
  return with_likely(3, std::move(candidates));
}

const Family kDepthwiseMmaFamily(39, depthwise_mma_candidates);

}  // namespace
}  // namespace foveal::cuda
