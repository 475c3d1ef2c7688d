#include <algorithm>

#include "core/error.h"
#include "core/shape.h"
#include "graph/ops/op_info.h"
#include "graph/ops/shapes/rules.h"

namespace foveal::rules {
namespace {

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

std::optional<Shape> slice(const Node& node, Operands inputs) {
  if (!inputs[0]->shape) return std::nullopt;
  Shape shape;
  for (const SliceAxis& axis : slice_axes(node, inputs, *inputs[0]->shape)) {
    shape.push_back(axis.count);
  }
  return shape;
}

std::optional<Shape> gather(const Node& node, Operands inputs) {
  const Value* indices = operand(inputs, 1);
  if (!inputs[0]->shape || indices == nullptr || !indices->shape) return std::nullopt;
  Shape shape = *inputs[0]->shape;
  const auto at =
      shape.erase(shape.begin() + normalize_axis(node.get_int("axis", 0), shape.size()));
  shape.insert(at, indices->shape->begin(), indices->shape->end());
  return shape;
}

std::optional<Shape> gather_nd(const Node& node, Operands inputs) {
  const Value* indices = operand(inputs, 1);
  if (!inputs[0]->shape || indices == nullptr || !indices->shape) return std::nullopt;
  const Shape& data = *inputs[0]->shape;
  Shape shape = *indices->shape;
  const std::int64_t shared = node.get_int("batch_dims", 0);
  if (shared < 0 || shared >= std::min(std::ssize(data), std::ssize(shape)) ||
      shape.back() > std::ssize(data) - shared) {
    fail("its indices and batch_dims do not fit its data");
  }
  const std::int64_t indexed = shape.back();
  if (indexed < 0) return std::nullopt;
  shape.pop_back();
  shape.insert(shape.end(), data.begin() + shared + indexed, data.end());
  return shape;
}

std::optional<Shape> scatter_elements(const Node& /*node*/, Operands inputs) {
  const std::optional<Shape>& shape = inputs[0]->shape;
  for (const Value* input : inputs) {
    if (shape && input != nullptr && input->shape && input->shape->size() != shape->size())
      fail("its inputs differ in rank");
  }
  return shape;
}

std::optional<Shape> one_hot(const Node& node, Operands inputs) {
  std::optional<Shape> shape = inputs[0]->shape;
  const Ints depth = constant_ints(inputs, 1).value_or(Ints{kUnknownSize});
  if (depth.size() != 1) fail("its depth is not one number");
  if (shape)
    shape->insert(shape->begin() + normalize_axis(node.get_int("axis", -1), shape->size() + 1),
                  checked_size(depth[0]));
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

}  // namespace foveal::rules

namespace foveal {

std::vector<SliceAxis> slice_axes(const Node& node, Operands inputs, const Shape& shape) {
  const auto starts = setting_ints(node, inputs, "starts");
  const auto ends = setting_ints(node, inputs, "ends");
  auto axes = node.has("axes") ? node.get_ints("axes") : constant_ints(inputs, 3);
  if (const auto listed = starts ? starts : rules::listed_sizes(inputs, 1);
      !axes && listed && operand(inputs, 3) == nullptr) {
    axes = all_axes(listed->size());
  }
  std::vector<SliceAxis> result(shape.size());
  if (!axes) return result;

  const auto steps =
      operand(inputs, 4) == nullptr ? rules::Ints(axes->size(), 1) : constant_ints(inputs, 4);
  for (const auto* list : {&starts, &ends, &steps}) {
    if (*list && (*list)->size() != axes->size())
      fail("its starts, ends, axes and steps differ in length");
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) result[axis].count = shape[axis];
  for (std::size_t i = 0; i < axes->size(); ++i) {
    const int axis = normalize_axis((*axes)[i], shape.size());
    result[axis] = starts && ends && steps
                       ? rules::slice_axis(shape[axis], (*starts)[i], (*ends)[i], (*steps)[i])
                       : SliceAxis{};
  }
  return result;
}

}  // namespace foveal
