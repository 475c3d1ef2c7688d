// Nearly fp32 on fp16 tensor cores. Each input x and weight w is the sum of a high and a low fp16
// number, and x * w is taken as
//
//     x.low * w.high + x.high * w.low + x.high * w.high
//
// The product of the two low parts is under 2^-21 of the whole, and is left out. The other three
// become three sets of input channels, so any fp16 kernel runs the layer.

#include <span>
#include <utility>

#include "backends/cuda/conv/convolution.h"
#include "core/convert.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

constexpr int kParts = 3;

/// A copy of x with its channels last, as [low, high, high].
View split_input(Lowering& op, const View& x) {
  const std::int64_t channels = x.shape[1];
  Shape padded = x.shape;
  padded[1] = round_up(kParts * channels, std::int64_t{8});
  View all = op.scratch(DType::f16, padded, channels_last(4)).sliced(1, 0, kParts * channels);

  const auto by_part = [](View view, std::int64_t stride) {
    view.shape.insert(view.shape.begin() + 1, kParts);
    view.strides.insert(view.strides.begin() + 1, stride);
    return view;
  };
  static const Tensor kIsLow = make_tensor<bool>({true, false, false}, {kParts, 1, 1, 1});
  Expression e;
  const int whole = e.add_operand(by_part(x, 0));
  const int low =
      e.add_call("Sub", {whole, e.add_call("RoundToHalf", {whole}, DType::f32)}, DType::f32);
  // The store rounds the high parts, and reports one that overflows.
  e.add_call("Where", {e.add_operand(op.upload(kIsLow)), low, whole}, DType::f32);
  op.launch(elementwise_kernel(e, by_part(all.sliced(1, 0, channels), channels), op.target()));
  return all;
}

/// [outputs, inputs, window...] with each filter as [high, low, high].
Tensor split_filters(const Tensor& weights) {
  Shape shape = weights.shape();
  const std::int64_t length = element_count(std::span(shape).subspan(1));
  shape[1] *= kParts;
  Tensor parts(DType::f32, shape);
  const std::span<const float> whole = weights.values<const float>();
  float* to = parts.values<float>().data();
  for (std::int64_t item = 0; item < std::ssize(whole); ++item) {
    float* place = to + item / length * kParts * length + item % length;
    place[0] = place[2 * length] = leading_bits(whole[item]);
    place[length] = whole[item] - place[0];
  }
  return parts;
}

}  // namespace

void split_factors(Lowering& op, Convolution& conv) {
  Convolution split = conv;
  split.precision = Precision::fp16;
  if (!split.weights || !suits_tensor_cores(split, op.target())) return;
  split.x = split_input(op, conv.x);
  split.input_parts = kParts;
  split.weights->tag += "split factors";
  split.weights->load = [load = split.weights->load] { return split_filters(load()); };
  conv = std::move(split);
}

}  // namespace foveal::cuda
