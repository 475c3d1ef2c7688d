#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/ops/op_info.h"
#include "graph/ops/shapes/rules.h"

namespace foveal::rules {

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

void with_value_type(const Node& node, Operands /*inputs*/, std::span<Value> outputs) {
  if (node.has("value")) outputs[0].dtype = node.get_tensor("value").dtype();
}

std::optional<Shape> flatten(const Node& node, Operands inputs) {
  if (!inputs[0]->shape) return Shape{-1, -1};
  const Shape& from = *inputs[0]->shape;
  const std::int64_t given = node.get_int("axis", 1);
  const auto middle =
      given == std::ssize(from) ? from.end() : from.begin() + normalize_axis(given, from.size());
  const auto count = [](const Shape& part) { return is_known(part) ? element_count(part) : -1; };
  return Shape{count({from.begin(), middle}), count({middle, from.end()})};
}

std::optional<Shape> squeeze(const Node& node, Operands inputs) {
  const std::optional<Ints> axes = setting_ints(node, inputs, "axes");
  std::optional<Shape> shape = inputs[0]->shape;
  if (!axes || !shape || (axes->empty() && !is_known(*shape))) return std::nullopt;
  constexpr std::int64_t kDropped = -2;
  for (const std::int64_t axis : *axes) {
    std::int64_t& size = (*shape)[normalize_axis(axis, shape->size())];
    if (differ(size, 1)) fail("cannot drop an axis of size {}", size);
    size = kDropped;
  }
  std::erase(*shape, axes->empty() ? 1 : kDropped);
  return shape;
}

std::optional<Shape> unsqueeze(const Node& node, Operands inputs) {
  std::optional<Ints> axes = setting_ints(node, inputs, "axes");
  std::optional<Shape> shape = inputs[0]->shape;
  if (!axes || !shape) return std::nullopt;
  for (std::int64_t& axis : *axes) axis = normalize_axis(axis, shape->size() + axes->size());
  std::ranges::sort(*axes);
  if (std::ranges::adjacent_find(*axes) != axes->end()) fail("it names an axis twice");
  for (const std::int64_t axis : *axes) shape->insert(shape->begin() + axis, 1);
  return shape;
}

std::optional<Shape> transpose(const Node& node, Operands inputs) {
  if (!inputs[0]->shape) return std::nullopt;
  const Shape& from = *inputs[0]->shape;
  if (!node.has("perm")) return Shape(from.rbegin(), from.rend());
  Shape shape = node.get_ints("perm");
  for (std::int64_t axis = 0; axis < std::ssize(from) || axis < std::ssize(shape); ++axis) {
    if (axis >= std::ssize(from) || std::ranges::count(shape, axis) != 1)
      fail("perm does not name every axis once");
  }
  for (std::int64_t& axis : shape) axis = from[axis];
  return shape;
}

std::optional<Shape> concat(const Node& node, Operands inputs) {
  std::optional<Shape> shape;
  std::int64_t total = 0;
  int along = 0;
  for (const Value* input : inputs) {
    if (input == nullptr || !input->shape) {
      total = -1;
      continue;
    }
    const Shape& part = *input->shape;
    if (!shape) {
      shape = part;
      along = normalize_axis(node.get_int("axis"), part.size());
    }
    if (part.size() != shape->size()) fail("its inputs differ in rank");
    for (int axis = 0; axis < std::ssize(part); ++axis) {
      std::int64_t& size = (*shape)[axis];
      if (axis != along && differ(size, part[axis])) fail("its inputs differ on axis {}", axis);
      size = std::max(size, part[axis]);
    }
    total = total < 0 || part[along] < 0 ? -1 : total + part[along];
  }
  if (shape) (*shape)[along] = total;
  return shape;
}

std::optional<Shape> pad(const Node& node, Operands inputs) {
  std::optional<Shape> shape = inputs[0]->shape;
  if (!shape) return shape;
  const Ints all = all_axes(shape->size());
  const std::optional<Ints> pads = setting_ints(node, inputs, "pads");
  const std::optional<Ints> axes = operand(inputs, 3) == nullptr ? all : constant_ints(inputs, 3);
  if (!pads || !axes) return Shape(shape->size(), -1);
  if (pads->size() != 2 * axes->size())
    fail("it has {} pads for {} axes", pads->size(), axes->size());
  for (std::size_t i = 0; i < axes->size(); ++i) {
    std::int64_t& size = (*shape)[normalize_axis((*axes)[i], shape->size())];
    if (size >= 0 && (__builtin_add_overflow(size, (*pads)[i], &size) ||
                      __builtin_add_overflow(size, (*pads)[i + axes->size()], &size) || size < 0)) {
      fail("the pads {} leave no valid size", *pads);
    }
  }
  return shape;
}

void into_parts(const Node& node, Operands inputs, std::span<Value> outputs) {
  for (Value& output : outputs.subspan(1)) output = outputs[0];
  if (!inputs[0]->shape) return;
  const int axis = normalize_axis(node.get_int("axis", 0), inputs[0]->shape->size());
  const std::int64_t total = (*inputs[0]->shape)[axis];
  const std::int64_t count = std::ssize(outputs);
  std::optional<Ints> sizes = setting_ints(node, inputs, "split");
  if (sizes && sizes->empty() && total >= 0) {
    // Only with num_outputs may the last part be smaller.
    sizes->assign(count, ceil_div(total, count));
    if (node.has("num_outputs")) sizes->back() = total - (count - 1) * sizes->front();
  }
  if (!sizes || sizes->empty()) {
    sizes = Ints(count, -1);
  } else if (std::ssize(*sizes) != count || !is_known(*sizes) ||
             std::ranges::max(*sizes) > INT64_MAX / count ||
             differ(total, std::reduce(sizes->begin(), sizes->end()))) {
    fail("cannot split a size of {} into {} parts of {}", total, count, *sizes);
  }
  for (std::int64_t i = 0; i < count; ++i) outputs[i].shape.value()[axis] = (*sizes)[i];
}

}  // namespace foveal::rules
