#include "graph/shape_rules.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "core/convert.h"
#include "core/error.h"
#include "core/limits.h"
#include "core/shape.h"

namespace foveal {
namespace {

using Ints = std::vector<std::int64_t>;
/// The shape of the first output.
using Rule = std::optional<Shape> (*)(const Node& node, Operands inputs);

bool is_known(const Shape& shape) {
  return std::ranges::all_of(shape, [](std::int64_t size) { return size >= 0; });
}

bool differ(std::int64_t a, std::int64_t b) { return a >= 0 && b >= 0 && a != b; }

/// The sizes that an input lists, with kUnknownSize for those that only a run gives.
std::optional<Ints> listed_sizes(Operands inputs, std::size_t index) {
  if (auto sizes = constant_ints(inputs, index)) return sizes;
  const Value* list = operand(inputs, index);
  if (list == nullptr || !list->shape || list->shape->size() != 1) return std::nullopt;
  const std::int64_t count = list->shape->front();
  if (count < 0 || count > limits::kTensorRank) return std::nullopt;
  return Ints(count, kUnknownSize);
}

std::int64_t checked_size(std::int64_t size) {
  if (size < 0 && size != kUnknownSize) fail("{} is not a size", size);
  return std::max<std::int64_t>(size, -1);
}

std::optional<Shape> listed_shape(Operands inputs, std::size_t index) {
  std::optional<Shape> shape = listed_sizes(inputs, index);
  if (shape) std::ranges::transform(*shape, shape->begin(), checked_size);
  return shape;
}

std::optional<Shape> same_shape(const Node& /*node*/, Operands inputs) { return inputs[0]->shape; }

std::optional<Shape> broadcast(const Node& /*node*/, Operands inputs) {
  Shape shape;
  for (const Value* input : inputs) {
    if (input == nullptr || !input->shape) return std::nullopt;
    shape = broadcast_shapes(shape, *input->shape);
  }
  return shape;
}

std::optional<Shape> reshape(const Node& node, Operands inputs) {
  const std::optional<Ints> target = listed_sizes(inputs, 1);
  if (!target) return std::nullopt;
  const std::optional<Shape>& input = inputs[0]->shape;
  const auto misfit = [&] { fail("cannot reshape to {}", *target); };
  if (std::ranges::count(*target, -1) > 1) misfit();

  // An unknown size that is copied from the input cancels out.
  Shape from = input.value_or(Shape{-1});
  Shape to;
  Shape shape = *target;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == -1) continue;
    if (shape[axis] == 0 && node.get_int("allowzero", 0) == 0) {
      if (input && axis >= input->size()) misfit();
      shape[axis] = input ? (*input)[axis] : -1;
      if (input && shape[axis] <= 0) {
        from[axis] = 1;
        continue;
      }
    } else {
      shape[axis] = checked_size(shape[axis]);
    }
    to.push_back(shape[axis]);
  }
  if (!is_known(from) || !is_known(to)) return shape;

  const std::int64_t have = element_count(from);
  const std::int64_t want = element_count(to);
  if (const auto rest = std::ranges::find(*target, -1); rest != target->end()) {
    if (want == 0 || have % want != 0) misfit();
    shape[rest - target->begin()] = have / want;
  } else if (input && is_known(*input) && element_count(*input) != element_count(shape)) {
    misfit();
  }
  return shape;
}

std::optional<Shape> expand(const Node& /*node*/, Operands inputs) {
  const std::optional<Shape> target = listed_shape(inputs, 1);
  if (!target || !inputs[0]->shape) return std::nullopt;
  return broadcast_shapes(*inputs[0]->shape, *target);
}

std::optional<Shape> constant_of_shape(const Node& /*node*/, Operands inputs) {
  return listed_shape(inputs, 0);
}

std::optional<Shape> slice(const Node& node, Operands inputs) {
  if (!inputs[0]->shape) return std::nullopt;
  Shape shape;
  for (const SliceAxis& axis : slice_axes(node, inputs, *inputs[0]->shape)) {
    shape.push_back(axis.count);
  }
  return shape;
}

std::optional<Shape> range(const Node& /*node*/, Operands inputs) {
  std::array<double, 3> bounds{};
  for (std::size_t i = 0; i < bounds.size(); ++i) {
    const Value* input = operand(inputs, i);
    if (input == nullptr || !input->constant) return Shape{-1};
    if (input->constant->size() != 1) fail("its bounds are not single numbers");
    bounds[i] = to_vector<double>(*input->constant)[0];
  }
  const auto [start, limit, step] = bounds;
  const double span =
      inputs[0]->dtype == DType::f32 ? static_cast<float>(limit - start) : limit - start;
  const double count = std::max(std::ceil(span / step), 0.0);
  if (step == 0 || !(count < 0x1p62)) fail("cannot count from {} to {} by {}", start, limit, step);
  return Shape{static_cast<std::int64_t>(count)};
}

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
  const Shape shape{a[0], b[1]};
  const Value* addend = operand(inputs, 2);
  if (addend != nullptr && addend->is_static() && is_known(shape) &&
      broadcast_shapes(shape, *addend->shape) != shape) {
    fail("the addend is larger than the product");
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

std::optional<Shape> resize(const Node& node, Operands inputs) {
  if (!inputs[0]->shape) return std::nullopt;
  Shape shape = *inputs[0]->shape;
  Ints axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  axes = node.get_ints("axes", axes);
  Shape from;
  for (std::int64_t& axis : axes) from.push_back(shape[axis = normalize_axis(axis, shape.size())]);

  Ints sizes(axes.size(), -1);
  const Value* scales = operand(inputs, node.opset < 11 ? 1 : 2);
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

std::optional<Shape> top_k(const Node& node, Operands inputs) {
  std::optional<Shape> shape = inputs[0]->shape;
  if (!shape) return shape;
  const Ints k = node.has("k") ? Ints{node.get_int("k")}
                               : constant_ints(inputs, 1).value_or(Ints{kUnknownSize});
  std::int64_t& size = (*shape)[normalize_axis(node.get_int("axis", -1), shape->size())];
  if (k.size() != 1) fail("k is not one number");
  if (size >= 0 && k[0] > size) fail("cannot take the top {} of {}", k[0], size);
  size = checked_size(k[0]);
  return shape;
}

std::optional<Shape> compress(const Node& node, Operands inputs) {
  if (!node.has("axis")) return Shape{-1};
  std::optional<Shape> shape = inputs[0]->shape;
  if (shape) (*shape)[normalize_axis(node.get_int("axis"), shape->size())] = -1;
  return shape;
}

std::optional<Shape> non_zero(const Node& /*node*/, Operands inputs) {
  if (!inputs[0]->shape) return Shape{-1, -1};
  return Shape{std::max<std::int64_t>(std::ssize(*inputs[0]->shape), 1), -1};
}

std::optional<Shape> selected_boxes(const Node& /*node*/, Operands /*inputs*/) {
  return Shape{-1, 3};
}

struct Entry {
  Rule rule;
  /// Of the first output. Default: the first input's.
  std::optional<DType> dtype;
};

const std::unordered_map<std::string_view, Entry>& rules() {
  static const std::unordered_map<std::string_view, Entry> table{
      {"Add", {broadcast}},
      {"AveragePool", {pool}},
      {"Compress", {compress}},
      {"ConstantOfShape", {constant_of_shape, DType::f32}},
      {"Conv", {conv}},
      {"Div", {broadcast}},
      {"Expand", {expand}},
      {"Gemm", {gemm}},
      {"GreaterOrEqual", {broadcast, DType::boolean}},
      {"GroupNormalization", {same_shape}},
      {"LessOrEqual", {broadcast, DType::boolean}},
      {"LpPool", {pool}},
      {"MaxPool", {pool}},
      {"MeanVarianceNormalization", {same_shape}},
      {"Mul", {broadcast}},
      {"NonMaxSuppression", {selected_boxes, DType::i64}},
      {"NonZero", {non_zero, DType::i64}},
      {"Range", {range}},
      {"Reshape", {reshape}},
      {"Resize", {resize}},
      {"Slice", {slice}},
      {"Sub", {broadcast}},
      {"TopK", {top_k}},
      {"Upsample", {resize}},
  };
  return table;
}

SliceAxis slice_axis(std::int64_t size, std::int64_t start, std::int64_t end, std::int64_t step) {
  if (step == 0) fail("its step is 0");
  if (size <= 0) return {.count = size};
  step = std::clamp(step, -size, size);
  // ONNX Runtime reads the largest integers as "to the end" in both directions.
  if (step < 0 && (end == INT32_MAX || end == INT64_MAX)) end = INT64_MIN;
  const std::int64_t back = step < 0 ? 1 : 0;
  start = std::clamp<std::int64_t>(start < 0 ? start + size : start, 0, size - back);
  end = std::clamp(end < 0 ? end + size : end, -back, size - back);
  const std::int64_t span = step < 0 ? start - end : end - start;
  return {start, step, ceil_div(std::max<std::int64_t>(span, 0), std::abs(step))};
}

}  // namespace

std::optional<Ints> constant_ints(Operands inputs, std::size_t index) {
  const Value* input = operand(inputs, index);
  if (input == nullptr || !input->constant) return std::nullopt;
  return to_vector<std::int64_t>(*input->constant);
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  const bool a_is_longer = a.size() >= b.size();
  Shape shape = a_is_longer ? a : b;
  auto size = shape.end() - std::ssize(a_is_longer ? b : a);
  for (const std::int64_t other : a_is_longer ? b : a) {
    if (*size == 1 || (*size < 0 && other != 1)) {
      *size = other;
    } else if (other != 1 && differ(*size, other)) {
      fail("cannot broadcast a size of {} with one of {}", *size, other);
    }
    ++size;
  }
  return shape;
}

std::vector<SliceAxis> slice_axes(const Node& node, Operands inputs, const Shape& shape) {
  const bool is_old = node.opset < 10;
  const auto starts = is_old ? node.get_ints("starts") : constant_ints(inputs, 1);
  const auto ends = is_old ? node.get_ints("ends") : constant_ints(inputs, 2);
  auto axes = node.has("axes") ? node.get_ints("axes") : constant_ints(inputs, 3);
  if (const auto listed = starts ? starts : listed_sizes(inputs, 1);
      !axes && listed && operand(inputs, 3) == nullptr) {
    axes.emplace(listed->size());
    std::iota(axes->begin(), axes->end(), 0);
  }
  std::vector<SliceAxis> result(shape.size());
  if (!axes) return result;

  const auto steps =
      operand(inputs, 4) == nullptr ? Ints(axes->size(), 1) : constant_ints(inputs, 4);
  for (const auto* list : {&starts, &ends, &steps}) {
    if (*list && (*list)->size() != axes->size())
      fail("its starts, ends, axes and steps differ in length");
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) result[axis].count = shape[axis];
  for (std::size_t i = 0; i < axes->size(); ++i) {
    const int axis = normalize_axis((*axes)[i], shape.size());
    result[axis] = starts && ends && steps
                       ? slice_axis(shape[axis], (*starts)[i], (*ends)[i], (*steps)[i])
                       : SliceAxis{};
  }
  return result;
}

std::optional<std::vector<bool>> reduced_axes(const Node& node, Operands inputs, std::size_t rank) {
  const auto axes =
      operand(inputs, 1) == nullptr ? node.get_ints("axes") : constant_ints(inputs, 1);
  if (!axes) return std::nullopt;
  std::vector<bool> reduced(rank, axes->empty() && node.get_int("noop_with_empty_axes", 0) == 0);
  for (const std::int64_t axis : *axes) reduced[normalize_axis(axis, rank)] = true;
  return reduced;
}

bool infer_by_rule(const Node& node, Operands inputs, std::span<Value> outputs) {
  const auto found = rules().find(node.op);
  if (!node.domain.empty() || found == rules().end()) return false;
  if (operand(inputs, 0) == nullptr) fail("its first input is missing");
  const auto& [rule, dtype] = found->second;
  outputs[0].shape = rule(node, inputs);
  outputs[0].dtype = dtype ? dtype : inputs[0]->dtype;
  if (node.has("value")) outputs[0].dtype = node.get_tensor("value").dtype();
  // The indices of MaxPool and TopK.
  if (outputs.size() > 1) outputs[1] = {.dtype = DType::i64, .shape = outputs[0].shape};
  return true;
}

}  // namespace foveal
