#include "graph/ops/shape_rules.h"

#include <algorithm>

#include <numeric>

#include "core/convert.h"
#include "core/error.h"
#include "core/limits.h"
#include "core/shape.h"
#include "graph/fold/fold.h"
#include "graph/onnx_io.h"
#include "graph/ops/op_info.h"
#include "graph/ops/shapes/rules.h"

namespace foveal::rules {

std::optional<Shape> broadcast(const Node& /*node*/, Operands inputs) {
  Shape shape;
  for (const Value* input : inputs) {
    if (input == nullptr || !input->shape) return std::nullopt;
    shape = broadcast_shapes(shape, *input->shape);
  }
  return shape;
}

std::optional<Shape> reduce(const Node& node, Operands inputs) {
  if (!inputs[0]->shape) return std::nullopt;
  const Shape& from = *inputs[0]->shape;
  const bool keeps_axes = node.get_int("keepdims", 1) != 0;
  const auto reduced = reduced_axes(node, inputs, from.size());
  if (!reduced) return keeps_axes ? std::optional(Shape(from.size(), -1)) : std::nullopt;
  Shape shape;
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (!(*reduced)[axis] || keeps_axes) shape.push_back((*reduced)[axis] ? 1 : from[axis]);
  }
  return shape;
}

std::optional<Shape> list_of_sizes(const Node& node, Operands inputs) {
  return Shape{inputs[0]->shape ? std::ssize(folding::sizes_taken(node, *inputs[0]->shape)) : -1};
}

void with_cast_type(const Node& node, Operands /*inputs*/, std::span<Value> outputs) {
  outputs[0].dtype = dtype_from_onnx(node.get_int("to"));
}

bool is_known(const Shape& shape) {
  return std::ranges::all_of(shape, [](std::int64_t size) { return size >= 0; });
}

bool differ(std::int64_t a, std::int64_t b) { return a >= 0 && b >= 0 && a != b; }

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

void with_indices(const Node& /*node*/, Operands /*inputs*/, std::span<Value> outputs) {
  if (outputs.size() > 1) outputs[1] = {.dtype = DType::i64, .shape = outputs[0].shape};
}

}  // namespace foveal::rules

namespace foveal {

std::vector<const Graph*> subgraphs_of(const Node& node) {
  std::vector<const Graph*> graphs;
  for (const auto& [name, attribute] : node.attributes) {
    const auto* inner = std::get_if<std::shared_ptr<const Graph>>(&attribute);
    if (inner != nullptr) graphs.push_back(inner->get());
  }
  return graphs;
}

Shape all_axes(std::size_t rank) {
  Shape axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

std::int64_t count_before(const Shape& shape, int axis) {
  return element_count(std::span(shape).first(axis));
}

Shape padded_to_rank(Shape shape, std::size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

Shape perm_of(const Node& transpose, std::size_t rank) {
  const Shape axes = all_axes(rank);
  return transpose.get_ints("perm", {axes.rbegin(), axes.rend()});
}

Shape named_axes(const Node& node, std::size_t rank) {
  Shape axes = node.get_ints("axes");
  for (std::int64_t& axis : axes) axis = normalize_axis(axis, rank);
  return axes.empty() ? all_axes(rank) : axes;
}

std::optional<std::vector<std::int64_t>> constant_ints(Operands inputs, std::size_t index) {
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
    } else if (other != 1 && rules::differ(*size, other)) {
      fail("cannot broadcast a size of {} with one of {}", *size, other);
    }
    ++size;
  }
  return shape;
}

std::optional<std::vector<bool>> reduced_axes(const Node& node, Operands inputs, std::size_t rank) {
  const auto axes = setting_ints(node, inputs, "axes");
  if (!axes) return std::nullopt;
  std::vector<bool> reduced(rank, axes->empty() && node.get_int("noop_with_empty_axes", 0) == 0);
  for (const std::int64_t axis : *axes) reduced[normalize_axis(axis, rank)] = true;
  return reduced;
}

bool infer_by_rule(const Node& node, Operands inputs, std::span<Value> outputs) {
  const rules::Rule& rule = op_info(node).shape;
  if (rule.shape == nullptr) return false;
  if (operand(inputs, 0) == nullptr) fail("its first input is missing");
  outputs[0].shape = rule.shape(node, inputs);
  const Value* like = operand(inputs, rule.typed_like);
  outputs[0].dtype = rule.dtype || like == nullptr ? rule.dtype : like->dtype;
  if (rule.finish != nullptr) rule.finish(node, inputs, outputs);
  return true;
}

}  // namespace foveal
