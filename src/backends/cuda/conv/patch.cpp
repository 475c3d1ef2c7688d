#include <fmt/format.h>

#include <algorithm>

#include "backends/cuda/conv/patch_shape.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

/// wgmma for 64 rows and `width` columns.
std::string warpgroup_product(int width) {
  std::string registers;
  std::string operands;
  for (int sum = 0; sum < width / 2; ++sum) {
    registers += fmt::format("{}%{}", sum > 0 ? ", " : "", sum);
    operands += fmt::format(R"({}"+f"(sums[{}][{}]))", sum > 0 ? ", " : "", sum / 4, sum % 4);
  }
  return fmt::format(R"(#define FOVEAL_WARPGROUPS
#include "backends/cuda/device/hopper.cuh"
FOVEAL_DEVICE void multiply_async(float (&sums)[{}][4], u64 left, u64 right) {{
  asm volatile("{{ .reg .pred add; setp.eq.b32 add, 0, 0;"
               "wgmma.mma_async.sync.aligned.m64n{}k16.f32.f16.f16 {{{}}}, %{}, %{}, add, 1, 1, 0, 0; }}"
               : {} : "l"(left), "l"(right));
}}
)",
                     width / 8, width, registers, width / 2, width / 2 + 1, operands);
}

/// A 1x1 convolution as one line of pixels, if one stride crosses them in every view.
std::optional<Convolution> as_line(Convolution conv) {
  const Shape none{0, 0};
  if (conv.taps() != 1 || conv.strides != Shape{1, 1} || conv.pads_before != none ||
      conv.pads_after != none) {
    return std::nullopt;
  }
  bool possible = true;
  const auto flatten = [&possible, pixels = conv.pixels()](const View& view) {
    const auto line = view.permuted({1, 0, 2, 3}).reshaped({view.shape[1], pixels});
    possible &= line.has_value();
    if (!line) return view;
    return View{view.buffer,
                view.dtype,
                {1, view.shape[1], 1, pixels},
                {0, view.strides[1], 0, line->strides[1]},
                view.offset};
  };
  conv.x = flatten(conv.x);
  conv.y = flatten(conv.y);
  conv.epilogue.map_views(flatten);
  return possible ? std::optional(std::move(conv)) : std::nullopt;
}

/// [slice][16 channels][tap][2][column][8], as shared memory holds them.
View weights_for(Lowering& op, const Convolution& conv, const PatchShape& shape) {
  const std::int64_t steps = std::int64_t{shape.chunks} * shape.chunk / 16;
  const std::int64_t taps = conv.taps();
  const std::int64_t inputs = conv.inputs();
  const std::int64_t outputs = conv.outputs();
  const int width = shape.width;
  const int slices = shape.slices;
  return packed_weights(op, conv, fmt::format("patch {} {}", width, steps), DType::f16,
                        slices * steps * taps * width * 16, [=](const float* from, float* to) {
                          for (int column = 0; column < slices * width; ++column) {
                            const int output =
                                column / width * width + channel_of_column(column % width, width);
                            if (output >= outputs) continue;
                            const float* row = from + output * inputs * taps;
                            for (std::int64_t input = 0; input < inputs; ++input) {
                              const std::int64_t plane =
                                  (column / width * steps + input / 16) * taps * 2 + input / 8 % 2;
                              float* place = to + (plane * width + column % width) * 8 + input % 8;
                              for (std::int64_t tap = 0; tap < taps; ++tap)
                                place[tap * width * 16] = *row++;
                            }
                          }
                        });
}

Kernel kernel_for(Lowering& op, const Convolution& conv, const PatchShape& shape, bool warpgroups) {
  const PatchLayout& layout = shape.layout;
  Kernel kernel = convolution_kernel("backends/cuda/conv/patch.cuh", "patch", conv, 8);
  kernel.reads("w", weights_for(op, conv, shape))
      .reads("bias", padded_bias(op, conv, std::int64_t{shape.slices} * shape.width))
      .constant("kWidth", shape.width)
      .constant("kSlices", shape.slices)
      .constant("kRows", shape.rows)
      .constant("kTeams", shape.teams)
      .constant("kChunk", shape.chunk)
      .constant("kChunks", shape.chunks)
      .constant("kStages", shape.stages)
      .constant("kAhead", shape.ahead)
      .constant("kLag", shape.lag)
      .constant("kResident", shape.resident ? 1 : 0)
      .constant("kLinear", layout.linear ? 1 : 0)
      .constant("kPhasesY", layout.phases_y)
      .constant("kPhasesX", layout.phases_x)
      .constant("kPitch", conv.taps() > 1 ? layout.pitch : 0)
      .constant("kLength", shape.tile() + layout.halo)
      .constant("kPlaneBytes", shape.plane_bytes)
      .value("pitch", layout.pitch)
      .value("lines", layout.lines)
      .value("strips", layout.strips)
      .value("strip_width", layout.strip_width)
      .value("tiles", shape.tiles())
      .block(shape.threads(), shape.blocks_per_sm)
      .grid(shape.blocks(op.target()))
      .shared(shape.shared_bytes);
  if (warpgroups) kernel.code(warpgroup_product(shape.width));
  return kernel;
}

}  // namespace

std::vector<Candidate> patch_candidates(Lowering& op, const Convolution& conv) {
  const Target& target = op.target();
  // Whether pixels lie in a line can depend on the batch, which a kernel for any size must not.
  const std::optional<Convolution> line = target.specialised ? as_line(conv) : std::nullopt;
  const Convolution& problem = line ? *line : conv;
  const bool warpgroups = target.sm == 90 && target.optimizations.has(Optimization::hopper);
  std::vector<Candidate> candidates;
  for (const PatchShape& shape : rank_patch_shapes(problem, target, line.has_value(), warpgroups)) {
    candidates.push_back({shape.name() + (warpgroups ? " wgmma" : " mma"),
                          {kernel_for(op, problem, shape, warpgroups)}});
  }
  return candidates;
}

}  // namespace foveal::cuda
