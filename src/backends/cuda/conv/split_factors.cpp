// Nearly fp32 on fp16 tensor cores. Each input x and weight w is the sum of a high and a low fp16
// number, and x * w is taken as
//
//     x.low * w.high + x.high * w.low + x.high * w.high
//
// The product of the two low parts is under 2^-21 of the whole, and is left out. The other three
// become three sets of input channels, so any fp16 kernel runs the layer.

#include <utility>

#include "backends/cuda/conv/convolution.h"
#include "core/convert.h"

namespace foveal::cuda {
namespace {

constexpr int kParts = 3;

/// A copy of x with its channels last, as [low, high, high].
View split_input(Lowering& op, const View& x) {
  const std::int64_t channels = x.shape[1];
  Shape shape = x.shape;
  shape[1] *= kParts;
  View all = pixel_scratch(op, DType::f16, shape);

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

}  // namespace

void split_factors(Lowering& op, Convolution& conv) {
  Convolution split = conv;
  split.precision = Precision::fp16;
  if (!split.weights || !suits_tensor_cores(split, op.target())) return;
  split.x = split_input(op, conv.x);
  split.input_parts = kParts;
  split.weights->tag += "split factors";
  split.weights->load = [load = split.weights->load, filter = conv.inputs() * conv.taps()] {
    return in_parts(load(), filter, kParts);
  };
  conv = std::move(split);
}

}  // namespace foveal::cuda
