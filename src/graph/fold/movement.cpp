#include <algorithm>
#include <cstring>

#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/fold/fold.h"
#include "graph/inference.h"
#include "graph/ops/op_info.h"

namespace foveal::folding {
namespace {

template <std::size_t kSize>
void copy_row(char* to, const char* from, std::int64_t count, std::int64_t stride) {
  constexpr auto kStep = static_cast<std::int64_t>(kSize);
  if (stride == 1) {
    std::memcpy(to, from, count * kSize);
    return;
  }
  for (std::int64_t i = 0; i < count; ++i) {
    std::memcpy(to + i * kStep, from + i * stride * kStep, kSize);
  }
}

/// The tensor of `shape` whose element at index i is the source's at `offset + i . strides`.
Tensor strided_copy(const Tensor& source, const Shape& shape, const Shape& strides,
                    std::int64_t offset) {
  Tensor result(source.dtype(), {element_count(shape)});
  if (result.size() == 0) return result;
  Shape sizes{1};
  Shape steps{0};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (steps.back() == strides[axis] * shape[axis]) {
      sizes.back() *= shape[axis];
      steps.back() = strides[axis];
    } else {
      sizes.push_back(shape[axis]);
      steps.push_back(strides[axis]);
    }
  }
  const auto size = static_cast<std::int64_t>(size_of(source.dtype()));
  const auto copy = size == 1   ? copy_row<1>
                    : size == 2 ? copy_row<2>
                    : size == 4 ? copy_row<4>
                                : copy_row<8>;
  Shape index(sizes.size());
  auto* to = static_cast<char*>(result.data());
  for (const char* end = to + result.bytes(); to < end; to += sizes.back() * size) {
    copy(to, static_cast<const char*>(source.data()) + offset * size, sizes.back(), steps.back());
    for (std::size_t axis = sizes.size() - 1; axis-- > 0;) {
      offset += steps[axis];
      if (++index[axis] < sizes[axis]) break;
      offset -= steps[axis] * std::exchange(index[axis], 0);
    }
  }
  return result;
}

/// The operators that need to know less than the values of all their inputs.
std::optional<Tensor> from_types(const Node& node, Operands inputs) {
  const Value* first = operand(inputs, 0);
  if (first == nullptr || !first->shape) return std::nullopt;
  if (node.is("Shape") || node.is("Size")) {
    const Shape sizes = sizes_taken(node, *first->shape);
    if (std::ranges::count(sizes, -1) > 0) return std::nullopt;
    return node.is("Shape") ? make_tensor(sizes) : make_tensor(Shape{element_count(sizes)}, {});
  }
  const Value* second = operand(inputs, 1);
  if (node.is("CastLike") && first->constant && second != nullptr && second->dtype) {
    return convert(*first->constant, *second->dtype);
  }
  return std::nullopt;
}

}  // namespace

std::vector<Tensor> reshape(const Call& call) { return {call.input(0).reshaped(call.shape())}; }

std::vector<Tensor> expand(const Call& call) { return {broadcast_to(call.input(0), call.shape())}; }

std::vector<Tensor> constant_of_shape(const Call& call) {
  if (!call.node.has("value")) return {zeros(DType::f32, call.shape())};
  return {broadcast_to(call.node.get_tensor("value").reshaped({}), call.shape())};
}

std::vector<Tensor> transpose(const Call& call) {
  return {transposed(call.input(0), perm_of(call.node, call.shape().size()))};
}

std::vector<Tensor> tile(const Call& call) {
  const Shape& from = call.input(0).shape();
  const Shape from_strides = row_major_strides(from);
  const auto repeats = to_vector<std::int64_t>(call.input(1));
  Shape shape;
  Shape strides;
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    shape.insert(shape.end(), {repeats.at(axis), from[axis]});
    strides.insert(strides.end(), {0, from_strides[axis]});
  }
  return {strided_copy(call.input(0), shape, strides, 0).reshaped(call.shape())};
}

std::vector<Tensor> slice(const Call& call) {
  const Tensor& data = call.input(0);
  Shape strides = row_major_strides(data.shape());
  std::int64_t offset = 0;
  const std::vector<SliceAxis> axes = slice_axes(call.node, call.inputs, data.shape());
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    offset += axes[axis].start * strides[axis];
    strides[axis] *= axes[axis].step;
  }
  return {strided_copy(data, call.shape(), strides, offset).reshaped(call.shape())};
}

std::vector<Tensor> split(const Call& call) {
  const Tensor& data = call.input(0);
  const int axis = normalize_axis(call.node.get_int("axis", 0), data.shape().size());
  const Shape strides = row_major_strides(data.shape());
  std::vector<Tensor> parts;
  std::int64_t start = 0;
  for (const Value& output : call.outputs) {
    const Shape& shape = output.shape.value();
    parts.push_back(strided_copy(data, shape, strides, start * strides[axis]).reshaped(shape));
    start += shape[axis];
  }
  return parts;
}

std::vector<Tensor> concat(const Call& call) {
  Tensor result(call.dtype(), call.shape());
  if (result.size() == 0) return {result};
  const int axis = normalize_axis(call.node.get_int("axis"), call.shape().size());
  const std::int64_t rows = count_before(call.shape(), axis);
  const std::size_t pitch = result.bytes() / rows;
  auto* to = static_cast<char*>(result.data());
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const Tensor part = convert(call.input(i), call.dtype());
    const std::size_t width = part.bytes() / rows;
    for (std::int64_t row = 0; width > 0 && row < rows; ++row) {
      std::memcpy(to + row * pitch, static_cast<const char*>(part.data()) + row * width, width);
    }
    to += width;
  }
  return {result};
}

std::vector<Tensor> gather(const Call& call) {
  const Tensor& data = call.input(0);
  const int axis = normalize_axis(call.node.get_int("axis", 0), data.shape().size());
  const std::int64_t size = data.shape()[axis];
  auto indices = to_vector<std::int64_t>(call.input(1));
  for (std::int64_t& index : indices) {
    if (index < -size || index >= size)
      fail("index {} is out of range for a size of {}", index, size);
    if (index < 0) index += size;
  }
  Tensor result(call.dtype(), call.shape());
  if (result.size() == 0) return {result};
  const std::int64_t rows = count_before(data.shape(), axis);
  const std::size_t width = data.bytes() / (rows * size);
  auto* to = static_cast<char*>(result.data());
  for (std::int64_t row = 0; row < rows; ++row) {
    for (const std::int64_t index : indices) {
      std::memcpy(to, static_cast<const char*>(data.data()) + (row * size + index) * width, width);
      to += width;
    }
  }
  return {result};
}

std::vector<Tensor> where(const Call& call) {
  const Tensor mask = broadcast_to(convert(call.input(0), DType::boolean), call.shape());
  const Tensor chosen = broadcast_to(call.input(1), call.shape());
  const Tensor other = broadcast_to(convert(call.input(2), call.dtype()), call.shape());
  Tensor result(call.dtype(), call.shape());
  const std::size_t size = size_of(call.dtype());
  std::size_t at = 0;
  for (const bool choose : mask.values<const bool>()) {
    std::memcpy(static_cast<char*>(result.data()) + at,
                static_cast<const char*>((choose ? chosen : other).data()) + at, size);
    at += size;
  }
  return {result};
}

std::vector<Tensor> non_zero(const Call& call) {
  const Tensor mask = convert(call.input(0), DType::boolean);
  const Shape shape = mask.shape().empty() ? Shape{1} : mask.shape();
  const Shape strides = row_major_strides(shape);
  const auto flags = mask.values<const bool>();
  std::vector<std::int64_t> indices;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    for (std::int64_t i = 0; i < std::ssize(flags); ++i) {
      if (flags[i]) indices.push_back(i / strides[axis] % shape[axis]);
    }
  }
  return {make_tensor(indices, {std::ssize(shape), std::ssize(indices) / std::ssize(shape)})};
}

const Tensor& Call::input(std::size_t index) const {
  const Value* value = operand(inputs, index);
  if (value == nullptr || !value->constant) fail("input {} is missing", index);
  return *value->constant;
}

Tensor broadcast_to(const Tensor& tensor, const Shape& shape) {
  if (tensor.size() == element_count(shape)) return tensor.reshaped(shape);
  const Shape from = padded_to_rank(tensor.shape(), shape.size());
  Shape strides = row_major_strides(from);
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) strides[axis] = 0;
  }
  return strided_copy(tensor, shape, strides, 0).reshaped(shape);
}

Tensor transposed(const Tensor& tensor, std::span<const std::int64_t> order) {
  const Shape from_strides = row_major_strides(tensor.shape());
  Shape shape;
  Shape strides;
  for (const std::int64_t axis : order) {
    shape.push_back(tensor.shape().at(axis));
    strides.push_back(from_strides[axis]);
  }
  return strided_copy(tensor, shape, strides, 0).reshaped(shape);
}

Shape sizes_taken(const Node& node, const Shape& shape) {
  const std::int64_t rank = std::ssize(shape);
  const auto bound = [&](std::int64_t axis) {
    return std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const std::int64_t start = bound(node.get_int("start", 0));
  const std::int64_t end = std::max(start, bound(node.get_int("end", rank)));
  return {shape.begin() + start, shape.begin() + end};
}

std::optional<std::vector<Tensor>> evaluate(const Call& call) {
  if (auto tensor = from_types(call.node, call.inputs)) return std::vector{*std::move(tensor)};
  const auto is_given = [](const Value* input) { return input == nullptr || input->constant; };
  if (!std::ranges::all_of(call.inputs, is_given)) return std::nullopt;
  if (!call.node.is("NonZero") && !std::ranges::all_of(call.outputs, &Value::is_static)) {
    return std::nullopt;
  }
  Folder* const folder = op_info(call.node).folder;
  if (folder == nullptr) return std::nullopt;
  try {
    std::vector<Tensor> results = folder(call);
    if (results.empty()) return std::nullopt;
    return results;
  } catch (const Error&) {
    rethrow_with_context(call.node.label());
  }
}

}  // namespace foveal::folding

namespace foveal {

std::optional<std::vector<Tensor>> evaluate_quickly(const Node& node,
                                                    std::span<const Value* const> inputs) {
  if (auto tensor = folding::from_types(node, inputs)) return std::vector{*std::move(tensor)};
  const auto is_given = [](const Value* input) { return input == nullptr || input->constant; };
  if (!std::ranges::all_of(inputs, is_given) || has_subgraphs(node)) return std::nullopt;
  return folding::evaluate({node, inputs, infer_node(node, inputs)});
}

}  // namespace foveal
