// A convolution's constants, in the forms that its kernels read.

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cuda/conv/convolution.h"
#include "core/convert.h"
#include "core/error.h"

namespace foveal::cuda {
namespace {

/// Of fp16. A second half could add nothing to a smaller weight.
constexpr float kLeastNormal = 0x1p-14F;

/// As many as fp16 holds.
float leading_bits(float number) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(number) & ~0x1fffU);
}

const Weights& constant_weights(const Convolution& conv) {
  if (!conv.weights) fail<Error>("weights that are not constant cannot be packed");
  return *conv.weights;
}

View upload_packed(Lowering& op, const Weights& weights, const std::string& layout, DType dtype,
                   std::int64_t count, std::function<void(const float*, float*)> pack) {
  const auto make = [load = weights.load, pack = std::move(pack), dtype, count] {
    const Tensor plain = load();
    const Tensor packed = zeros(DType::f32, {count});
    pack(plain.values<const float>().data(), packed.values<float>().data());
    return convert(packed, dtype);
  };
  return op.upload(Packed{weights.source, weights.tag + layout, dtype, {count}, make});
}

}  // namespace

Tensor in_parts(const Tensor& weights, std::int64_t run, int parts) {
  const std::span<const float> whole = weights.values<const float>();
  Tensor result(DType::f32, {std::ssize(whole) * parts});
  float* to = result.values<float>().data();
  for (std::int64_t item = 0; item < std::ssize(whole); ++item) {
    float* place = to + item / run * parts * run + item % run;
    const float high = leading_bits(whole[item]);
    for (int part = 0; part < parts; ++part)
      place[part * run] = part == 1 ? whole[item] - high : high;
  }
  return result;
}

bool gains_from_two_halves(const Tensor& weights) {
  if (weights.dtype() != DType::f32) return false;
  const std::span<const float> numbers = weights.values<const float>();
  const auto loses_bits = [](float weight) {
    return std::abs(weight) >= kLeastNormal && leading_bits(weight) != weight;
  };
  // The rest of an infinity would be NaN.
  const auto is_finite = [](float weight) { return std::isfinite(weight); };
  return std::ranges::any_of(numbers, loses_bits) && std::ranges::all_of(numbers, is_finite);
}

View packed_weights(Lowering& op, const Convolution& conv, const std::string& layout, DType dtype,
                    std::int64_t count, std::function<void(const float*, float*)> pack) {
  return upload_packed(op, constant_weights(conv), layout, dtype, count, std::move(pack));
}

View tensor_core_weights(Lowering& op, const Convolution& conv, const std::string& layout,
                         std::int64_t count, std::function<void(const float*, float*)> pack) {
  Weights held = constant_weights(conv);
  if (conv.quantized) {
    const DType dtype = weight_type(*conv.quantized);
    held.load = [load = held.load, scales = conv.weight_scales, dtype] {
      return weight_steps(load(), scales, dtype);
    };
    return upload_packed(op, held, layout + " in 8 bits", dtype, count, std::move(pack));
  }
  if (conv.weight_parts > 1)
    held.load = [load = held.load, taps = conv.taps()] { return in_parts(load(), taps, 2); };
  return upload_packed(op, held, fmt::format("{} in {}", layout, conv.weight_parts), DType::f16,
                       count, std::move(pack));
}

View weights_in_planes(Lowering& op, const Convolution& conv, int width, int slices, int depth,
                       bool follows) {
  const std::int64_t step = conv.step();
  const std::int64_t piece = step / 2;
  const std::int64_t steps = depth / step;
  const std::int64_t taps = conv.weight_taps();
  const std::int64_t inputs = conv.inputs();
  const std::int64_t outputs = conv.outputs();
  const auto pack = [=](const float* from, float* to) {
    for (int column = 0; column < slices * width; ++column) {
      const int output = column / width * width + channel_of_column(column % width, width);
      if (output >= outputs) continue;
      for (int row = 0; row < depth; ++row) {
        const int input = follows ? channel_of_column(row, depth) : row;
        const std::int64_t plane =
            (column / width * steps + row / step) * taps * 2 + row / piece % 2;
        float* place = to + (plane * width + column % width) * piece + row % piece;
        for (std::int64_t tap = 0; tap < taps && input < inputs; ++tap) {
          place[tap * width * step] = from[(output * inputs + input) * taps + tap];
        }
      }
    }
  };
  return tensor_core_weights(op, conv, fmt::format("planes {} {} {}", width, steps, follows),
                             slices * steps * taps * width * step, pack);
}

View channels_last_weights(Lowering& op, const Convolution& conv, DType dtype) {
  if (conv.variable_weights) return *conv.variable_weights;
  const std::int64_t outer = conv.transposed ? conv.inputs() : conv.outputs();
  const std::int64_t inner = (conv.transposed ? conv.outputs() : conv.inputs()) / conv.groups;
  const std::int64_t taps = conv.taps();
  const View flat = packed_weights(op, conv, "channels last", dtype, outer * inner * taps,
                                   [=](const float* from, float* to) {
                                     for (std::int64_t row = 0; row < outer * inner; ++row) {
                                       float* place = to + row / inner * taps * inner + row % inner;
                                       for (std::int64_t tap = 0; tap < taps; ++tap)
                                         place[tap * inner] = *from++;
                                     }
                                   });
  Shape shape{outer, inner};
  shape.insert(shape.end(), conv.window.begin(), conv.window.end());
  View view = View::over(std::make_shared<Buffer>(), dtype, shape, channels_last(shape.size()));
  view.buffer = flat.buffer;
  return view;
}

View padded_bias(Lowering& op, const Convolution& conv, std::int64_t count) {
  const Tensor source = conv.bias.value_or(Tensor());
  return op.upload(Packed{source, "padded", DType::f32, {count}, [source, count] {
                            std::vector<float> values = to_vector<float>(source);
                            values.resize(count);
                            return make_tensor(values);
                          }});
}

}  // namespace foveal::cuda
