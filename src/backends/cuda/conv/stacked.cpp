#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <set>

#include "backends/cuda/conv/convolution.h"
#include "backends/cuda/device/tile.h"
#include "backends/cuda/device/wgmma.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

/// The most weights of both layers. With more, a tile's border costs more than the fusion saves.
constexpr std::int64_t kMostStackedWeights = std::int64_t{2} * 9 * 32 * 64;
constexpr std::size_t kMostStackedTilings = 6;

/// Each layer's channels, in whole steps of 16.
struct StackedWidths {
  int inputs;
  int middle;
  int outputs;
};

/// The names are those of stacked.cuh.
struct StackedTiling {
  std::int64_t height;
  std::int64_t width;
  int groups;
  int blocks_per_sm = 0;
  std::int64_t shared_bytes = 0;
  double cycles = 0;
};

bool is_same_3x3(const Convolution& conv) {
  const Shape ones{1, 1};
  return conv.window == Shape{3, 3} && conv.strides == ones && conv.dilations == ones &&
         conv.pads_before == ones && conv.pads_after == ones;
}

/// Completes `tiling`, or returns false if it does not fit.
bool fit_stacked(StackedTiling& tiling, const Convolution& conv, const StackedWidths& widths,
                 const Target& target) {
  const std::int64_t pitch = tiling.width + 4;
  const std::int64_t middle_blocks = ceil_div((tiling.height + 2) * pitch - 2, 64);
  const std::int64_t result_blocks = ceil_div(tiling.height * pitch - 4, 64);
  const std::int64_t first_steps = widths.inputs / 16 * conv.weight_taps();
  const std::int64_t second_steps = widths.middle / 16 * conv.second_conv->weight_taps();
  const std::int64_t weight_bytes =
      (first_steps * widths.middle + second_steps * widths.outputs) * 32;
  const std::int64_t input_bytes =
      shared_tile_bytes(middle_blocks * 64 + 2 * pitch + 2, widths.inputs / 8);
  tiling.shared_bytes = input_bytes +
                        shared_tile_bytes((middle_blocks + 1) * 64, widths.middle / 8) +
                        weight_bytes + std::int64_t{widths.middle + widths.outputs} * 4;
  // A thread gets 64 registers, or 128 for wider layers.
  tiling.blocks_per_sm = (std::max(widths.middle, widths.outputs) > 32 ? 4 : 8) / tiling.groups;
  while (tiling.blocks_per_sm > 0 &&
         shared_bytes_for_each(target, tiling.blocks_per_sm) < tiling.shared_bytes) {
    --tiling.blocks_per_sm;
  }
  if (tiling.blocks_per_sm == 0 || tiling.groups > middle_blocks) return false;

  // The cycles of 64 positions: their products, and their epilogue.
  const auto real = [](auto number) { return static_cast<double>(number); };
  const auto cost = [&](std::int64_t steps, int width) {
    return real(steps) * (16 + width / 4.0) + 60 + 4.0 * width;
  };
  const double first = cost(first_steps, widths.middle);
  const double second = cost(second_steps, widths.outputs);
  const double busy = real(middle_blocks) * first + real(result_blocks) * second +
                      real(input_bytes + weight_bytes) / 100;
  const double alone =
      1500 + busy +
      250 * real(ceil_div(middle_blocks, tiling.groups) + ceil_div(result_blocks, tiling.groups));
  const std::int64_t each = ceil_div(conv.y.shape[0] * ceil_div(conv.y.shape[2], tiling.height) *
                                         ceil_div(conv.y.shape[3], tiling.width),
                                     target.multiprocessors);
  tiling.cycles = real(each) * busy + real(ceil_div(each, tiling.blocks_per_sm)) * (alone - busy);
  return true;
}

std::vector<StackedTiling> rank_stacked_tilings(const Convolution& conv,
                                                const StackedWidths& widths, const Target& target) {
  // Sizes that divide a side evenly.
  const auto sizes = [](std::int64_t side, std::int64_t most) {
    std::set<std::int64_t> all;
    for (std::int64_t size = 2; size <= most; ++size)
      all.insert(ceil_div(side, ceil_div(side, size)));
    return all;
  };
  std::vector<StackedTiling> tilings;
  for (const std::int64_t height : sizes(conv.y.shape[2], 32)) {
    for (const std::int64_t width : sizes(conv.y.shape[3], 60)) {
      std::optional<StackedTiling> best;
      for (const int groups : {1, 2, 3, 4}) {
        StackedTiling tiling{height, width, groups};
        if (fit_stacked(tiling, conv, widths, target) && (!best || tiling.cycles < best->cycles))
          best = tiling;
      }
      if (best) tilings.push_back(*best);
    }
  }
  std::ranges::stable_sort(tilings, {}, &StackedTiling::cycles);
  tilings.resize(std::min(tilings.size(), kMostStackedTilings));
  return tilings;
}

std::vector<Candidate> stacked_candidates(Lowering& op, const Convolution& conv) {
  const Target& target = op.target();
  if (!conv.second_conv || !is_same_3x3(conv) || !is_same_3x3(*conv.second_conv) ||
      !suits_tensor_cores(conv, target) || is_stem(conv, target)) {
    return {};
  }
  const Convolution& second = *conv.second_conv;
  const auto padded = [](std::int64_t channels) {
    return static_cast<int>(round_up(channels, 16));
  };
  const StackedWidths widths{padded(conv.inputs()), padded(conv.outputs()),
                             padded(second.outputs())};
  if (std::max({widths.inputs, widths.middle, widths.outputs}) > 64 ||
      9L * widths.middle * (widths.inputs + widths.outputs) > kMostStackedWeights) {
    return {};
  }

  std::vector<Candidate> candidates;
  for (const StackedTiling& tiling : rank_stacked_tilings(conv, widths, target)) {
    const std::int64_t tiles_y = ceil_div(conv.y.shape[2], tiling.height);
    const std::int64_t tiles_x = ceil_div(conv.y.shape[3], tiling.width);
    Kernel kernel = convolution_kernel("backends/cuda/conv/stacked.cuh", "stacked", conv, 8);
    kernel.reads("w", weights_in_planes(op, conv, widths.middle, 1, widths.inputs))
        .reads("bias", padded_bias(op, conv, widths.middle))
        .reads("second_conv_w", weights_in_planes(op, second, widths.outputs, 1, widths.middle))
        .reads("second_conv_bias", padded_bias(op, second, widths.outputs))
        .constant("kTileHeight", tiling.height)
        .constant("kTileWidth", tiling.width)
        .constant("kMiddleWidth", widths.middle)
        .constant("kWidth", widths.outputs)
        .constant("kFirstConvOutputs", conv.outputs())
        .constant("kSecondConvParts", second.weight_parts)
        .constant("kFetchesEarly", second.epilogue.streamed_operand(1, 8) >= 0)
        .constant("kSharedBytes", tiling.shared_bytes)
        .value("tiles_y", tiles_y)
        .value("tiles_x", tiles_x)
        .block(tiling.groups * 128, tiling.blocks_per_sm)
        .grid(conv.y.shape[0] * tiles_y * tiles_x)
        .shared(tiling.shared_bytes);
    for (const int width : std::set{widths.middle, widths.outputs}) {
      if (target.uses_hopper()) kernel.code(Wgmma{width}.source());
    }
    candidates.push_back(
        {fmt::format("{}x{} g{} b{} {}", tiling.height, tiling.width, tiling.groups,
                     tiling.blocks_per_sm, target.uses_hopper() ? "wgmma" : "mma"),
         {std::move(kernel)}});
  }
  return with_likely(3, std::move(candidates));
}

const Family kStackedFamily(21, stacked_candidates);

}  // namespace
}  // namespace foveal::cuda
