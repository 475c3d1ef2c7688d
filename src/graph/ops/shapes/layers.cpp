#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/interpolation.h"
#include "graph/onnx_io.h"
#include "graph/ops/shapes/rules.h"

namespace foveal::rules {
namespace {

/// Slides a kernel over the axes after the second.
Shape slide(const Node& node, Shape shape, const Ints& kernel) {
  const std::size_t count = kernel.size();
  const Ints strides = node.get_ints("strides", Ints(count, 1));
  const Ints dilations = node.get_ints("dilations", Ints(count, 1));
  const Ints pads = node.get_ints("pads", Ints(2 * count));
  if (shape.size() != count + 2 || strides.size() != count || dilations.size() != count ||
      pads.size() != 2 * count) {
    fail("its kernel, strides, dilations and pads do not fit an input of rank {}", shape.size());
  }
  const std::string padding = node.get_string("auto_pad", "NOTSET");
  const bool rounds_up = node.get_int("ceil_mode", 0) != 0;
  for (std::size_t i = 0; i < count; ++i) {
    const auto [low, high] = std::minmax({strides[i], dilations[i], std::abs(kernel[i])});
    if (low < 1 || high > 1 << 30) fail("its kernel, strides or dilations are out of range");
    std::int64_t& size = shape[i + 2];
    if (size < 0 || kernel[i] < 0) {
      size = -1;
    } else if (padding.starts_with("SAME")) {
      size = ceil_div(size, strides[i]);
    } else {
      const std::int64_t before = padding == "VALID" ? 0 : pads[i];
      const std::int64_t behind = padding == "VALID" ? 0 : pads[i + count];
      const std::int64_t room = size + before + behind - (kernel[i] - 1) * dilations[i] - 1;
      std::int64_t steps = (rounds_up && room > 0 ? room + strides[i] - 1 : room) / strides[i];
      // The last window starts inside the input. Older schemas do not know this.
      if (rounds_up && steps * strides[i] >= size + before) --steps;
      if (steps < 0) fail("the input is smaller than the kernel");
      size = steps + 1;
    }
  }
  return shape;
}

/// In float, as ONNX Runtime has it: 10 * 0.7F is 7, where doubles give 6.
std::int64_t scaled(std::int64_t size, float scale, bool rounds) {
  if (size < 0) return -1;
  const float result = static_cast<float>(size) * scale;
  if (!(scale > 0 && result < 0x1p62F)) fail("cannot scale a size of {} by {}", size, scale);
  return static_cast<std::int64_t>(rounds ? std::round(result) : result);
}

Ints sizes_keeping_aspect(const Shape& from, const Ints& wanted, bool fits_inside) {
  if (!is_known(from) || !is_known(wanted)) return Ints(from.size(), -1);
  float scale = fits_inside ? INFINITY : 0;
  for (std::size_t i = 0; i < from.size(); ++i) {
    const float ratio = static_cast<float>(wanted[i]) / static_cast<float>(from[i]);
    scale = fits_inside ? std::min(scale, ratio) : std::max(scale, ratio);
  }
  Ints sizes;
  for (const std::int64_t size : from) sizes.push_back(scaled(size, scale, true));
  return sizes;
}

}  // namespace

std::optional<Shape> pool(const Node& node, Operands inputs) {
  const Ints kernel = node.get_ints("kernel_shape");
  return slide(node, inputs[0]->shape.value_or(Shape(kernel.size() + 2, -1)), kernel);
}

std::optional<Shape> conv(const Node& node, Operands inputs) {
  const Value* weights = operand(inputs, 1);
  if (weights == nullptr || !weights->shape) return std::nullopt;
  const Shape& filter = *weights->shape;
  if (filter.size() < 3) fail("its weights have fewer than three axes");
  const Ints kernel(filter.begin() + 2, filter.end());
  if (is_known(kernel) && node.get_ints("kernel_shape", kernel) != kernel) {
    fail("its kernel_shape is not that of its weights");
  }
  Shape shape = slide(node, inputs[0]->shape.value_or(Shape(filter.size(), -1)), kernel);
  const std::int64_t groups = node.get_int("group", 1);
  if (groups < 1 || groups > 1 << 30 || (filter[0] > 0 && filter[0] % groups != 0)) {
    fail("its filters do not divide into {} groups", groups);
  }
  if (differ(shape[1], filter[1] * groups)) {
    fail("the input has {} channels, but the weights take {}", shape[1], filter[1] * groups);
  }
  if (const Value* bias = operand(inputs, 2); bias != nullptr && bias->shape) {
    if (bias->shape->size() != 1 || differ(bias->shape->front(), filter[0])) {
      fail("the bias does not have one value a filter");
    }
  }
  shape[1] = filter[0];
  return shape;
}

std::optional<Shape> gemm(const Node& node, Operands inputs) {
  const auto matrix = [&](std::size_t index, const char* transposed) {
    const Value* input = operand(inputs, index);
    Shape shape = input != nullptr && input->shape ? *input->shape : Shape{-1, -1};
    if (shape.size() != 2) fail("its factors are not matrices");
    if (node.get_int(transposed, 0) != 0) std::swap(shape[0], shape[1]);
    return shape;
  };
  const Shape a = matrix(0, "transA");
  const Shape b = matrix(1, "transB");
  if (differ(a[1], b[0])) fail("the inner sizes {} and {} differ", a[1], b[0]);
  Shape shape{a[0], b[1]};
  const Value* addend = operand(inputs, 2);
  if (addend != nullptr && addend->is_static() && is_known(shape) &&
      broadcast_shapes(shape, *addend->shape) != shape) {
    fail("the addend is larger than the product");
  }
  return shape;
}

std::optional<Shape> resize(const Node& node, Operands inputs) {
  if (!inputs[0]->shape) return std::nullopt;
  Shape shape = *inputs[0]->shape;
  const Ints axes = named_axes(node, shape.size());
  Shape from;
  for (const std::int64_t axis : axes) from.push_back(shape[axis]);

  Ints sizes(axes.size(), -1);
  const Value* scales = operand(inputs, interpolation::scales_input(node));
  if (scales != nullptr && scales->constant && scales->constant->size() > 0) {
    const auto factors = to_vector<float>(*scales->constant);
    if (factors.size() != axes.size())
      fail("it has {} scales for {} axes", factors.size(), axes.size());
    for (std::size_t i = 0; i < axes.size(); ++i) sizes[i] = scaled(from[i], factors[i], false);
  } else if (const auto wanted = listed_shape(inputs, 3); wanted && !wanted->empty()) {
    if (wanted->size() != axes.size())
      fail("it has {} sizes for {} axes", wanted->size(), axes.size());
    const std::string policy = node.get_string("keep_aspect_ratio_policy", "stretch");
    sizes =
        policy == "stretch" ? *wanted : sizes_keeping_aspect(from, *wanted, policy == "not_larger");
  }
  for (std::size_t i = 0; i < axes.size(); ++i) shape[axes[i]] = sizes[i];
  return shape;
}

std::optional<Shape> softmax(const Node& node, Operands inputs) {
  const std::optional<Shape>& shape = inputs[0]->shape;
  if (shape) normalize_axis(node.get_int("axis", node.opset < 13 ? 1 : -1), shape->size());
  return shape;
}

void with_statistics(const Node& node, Operands inputs, std::span<Value> outputs) {
  std::optional<Shape> shape = inputs[0]->shape;
  if (shape)
    std::fill(shape->begin() + normalize_axis(node.get_int("axis", -1), shape->size()),
              shape->end(), 1);
  for (Value& output : outputs.subspan(1)) {
    output = {.dtype = dtype_from_onnx(node.get_int("stash_type", onnx_type(DType::f32))),
              .shape = shape};
  }
}

/// libonnx has another default for `onesided` than the specification.
std::optional<Shape> spectrogram(const Node& /*node*/, Operands /*inputs*/) {
  return Shape{-1, -1, -1, 2};
}

}  // namespace foveal::rules
