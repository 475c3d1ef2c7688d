#include <fmt/format.h>

#include <algorithm>

#include "backends/cuda/conv/convolution.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

/// [slice][line][step][part][2][column][8], where 8 is one of conv/stem.cuh's cells.
View weights_for(Lowering& op, const Convolution& conv, int width, std::int64_t steps_per_line) {
  const int parts = conv.weight_parts;
  const std::int64_t slices = ceil_div(conv.outputs(), width);
  const std::int64_t inputs = conv.inputs();
  const std::int64_t outputs = conv.outputs();
  const Shape window = conv.window;
  const std::int64_t stride = conv.strides[1];
  return tensor_core_weights(
      op, conv, fmt::format("stem {} {}", width, stride),
      slices * window[0] * steps_per_line * parts * width * 16, [=](const float* from, float* to) {
        for (int column = 0; column < slices * width; ++column) {
          const int output = column / width * width + channel_of_column(column % width, width);
          if (output >= outputs) continue;
          const std::int64_t taps = window[0] * window[1];
          const std::int64_t count = inputs * parts * taps;
          for (std::int64_t item = 0; item < count; ++item) {
            const std::int64_t x = item % window[1];
            const std::int64_t y = item / window[1] % window[0];
            const std::int64_t cell =
                (column / width * window[0] + y) * steps_per_line * 2 + x / stride;
            const std::int64_t plane = (cell / 2 * parts + item / taps % parts) * 2 + cell % 2;
            to[(plane * width + column % width) * 8 + x % stride * (8 / stride) +
               item / taps / parts] = from[output * count + item];
          }
        }
      });
}

std::vector<Candidate> stem_candidates(Lowering& op, const Convolution& conv) {
  if (!is_stem(conv, op.target()) || conv.second_conv) return {};
  const std::int64_t slices = ceil_div(conv.outputs(), 64);
  const auto width = static_cast<int>(round_up(ceil_div(conv.outputs(), slices), 16));
  const std::int64_t steps_per_line = ceil_div(conv.window[1], 2 * conv.strides[1]);

  struct Tiling {
    int warps;
    int rows;
    int blocks_per_sm;
  };
  std::vector<Candidate> candidates;
  for (const auto [warps, rows, blocks_per_sm] :
       {Tiling{4, 2, 6}, {8, 2, 2}, {8, 4, 2}, {4, 4, 4}, {8, 2, 3}, {8, 1, 4}, {4, 1, 6}}) {
    if (rows * width / 2 + 48 > 2048 / (warps * blocks_per_sm)) continue;
    const std::int64_t tiles_y = ceil_div(conv.y.shape[2], warps);
    const std::int64_t tiles_x = ceil_div(conv.y.shape[3], 16L * rows);
    const std::int64_t tiles = conv.y.shape[0] * tiles_y * tiles_x;
    const std::int64_t cells =
        ((warps - 1) * conv.strides[0] + conv.window[0]) * (16L * rows + 2 * steps_per_line - 1);
    Kernel kernel = convolution_kernel("backends/cuda/conv/stem.cuh", "stem", conv, 8);
    kernel.reads("w", weights_for(op, conv, width, steps_per_line))
        .reads("bias", padded_bias(op, conv, slices * width))
        .constant("kWidth", width)
        .constant("kRows", rows)
        .value("tiles", tiles)
        .value("tiles_y", tiles_y)
        .value("tiles_x", tiles_x)
        .block(warps * 32, blocks_per_sm)
        .grid(std::min<std::int64_t>(tiles,
                                     std::int64_t{op.target().multiprocessors} * blocks_per_sm),
              slices)
        .shared(width * (4 + conv.window[0] * steps_per_line * conv.weight_parts * 32) +
                cells * 16);
    candidates.push_back(
        {fmt::format("{}x{} b{}", warps, rows * 16, blocks_per_sm), {std::move(kernel)}});
    if (!op.target().specialized) break;
  }
  return with_likely(3, std::move(candidates));
}

const Family kStemFamily(10, stem_candidates);

}  // namespace
}  // namespace foveal::cuda
