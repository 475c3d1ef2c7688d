#include "graph/onnx/proto.h"

#include <onnx/defs/attr_proto_util.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "core/error.h"
#include "core/shape.h"
#include "foveal/unstable/dtype_table.h"
#include "graph/onnx_io.h"

namespace foveal {
namespace {

using Proto = onnx::TensorProto;

/// ONNX keeps narrow elements in the low bytes of a wider field.
template <class Field>
Tensor from_field(const Field& field, DType dtype, const Shape& shape) {
  if (field.size() != element_count(shape)) {
    fail("it has {} values, but its shape is {}", field.size(), shape_text(shape));
  }
  Tensor tensor(dtype, shape);
  const std::size_t size = size_of(dtype);
  auto* to = static_cast<char*>(tensor.data());
  for (const auto& element : field) {
    std::memcpy(to, &element, size);
    to += size;
  }
  return tensor;
}

Tensor from_any_field(Proto& proto, DType dtype, const Shape& shape) {
  if (proto.has_raw_data()) {
    const auto bytes = std::make_shared<std::string>(std::move(*proto.mutable_raw_data()));
    Tensor tensor = Tensor::wrap(bytes->data(), dtype, shape, Device::cpu(), bytes);
    if (tensor.bytes() != bytes->size()) {
      fail("it has {} bytes, but {} {} takes {}", bytes->size(), name_of(dtype), shape_text(shape),
           tensor.bytes());
    }
    return tensor;
  }
  switch (dtype) {
    case DType::f32:
      return from_field(proto.float_data(), dtype, shape);
    case DType::f64:
      return from_field(proto.double_data(), dtype, shape);
    case DType::i64:
      return from_field(proto.int64_data(), dtype, shape);
    case DType::u32:
    case DType::u64:
      return from_field(proto.uint64_data(), dtype, shape);
    default:
      return from_field(proto.int32_data(), dtype, shape);
  }
}

}  // namespace

std::int64_t onnx_type(DType dtype) { return dtype_info(dtype).onnx; }

std::optional<DType> dtype_from_onnx(std::int64_t type) {
  const auto* found = std::ranges::find(kDTypes, type, &DTypeInfo::onnx);
  if (found == kDTypes.end()) return std::nullopt;
  return found->dtype;
}

DType require_dtype(int onnx_type, std::string_view what) {
  if (const auto dtype = dtype_from_onnx(onnx_type)) return *dtype;
  if (onnx_type == Proto::UNDEFINED) fail("{} has no element type", what);
  fail<Unsupported>("{} has the element type {}, which foveal does not support", what,
                    Proto::DataType_IsValid(onnx_type) ? Proto::DataType_Name(onnx_type)
                                                       : std::to_string(onnx_type));
}

Tensor take_tensor(Proto& proto) {
  const std::string what = fmt::format("tensor \"{}\"", proto.name());
  const DType dtype = require_dtype(proto.data_type(), what);
  const Shape shape(proto.dims().begin(), proto.dims().end());
  Tensor tensor = with_context(what, [&] { return from_any_field(proto, dtype, shape); });
  if (dtype == DType::boolean) {
    // Any other byte is undefined behaviour when it is read as a bool.
    for (auto& byte : std::span(static_cast<std::uint8_t*>(tensor.data()), tensor.size())) {
      byte = byte != 0 ? 1 : 0;
    }
  }
  return tensor;
}

void write_tensor(const Tensor& tensor, Proto& proto) {
  proto.set_data_type(static_cast<int>(onnx_type(tensor.dtype())));
  for (const std::int64_t size : tensor.shape()) proto.add_dims(size);
  std::string& bytes = *proto.mutable_raw_data();
  if (tensor.size() > 0) bytes.assign(static_cast<const char*>(tensor.data()), tensor.bytes());
}

void write_type(const Value& value, onnx::TypeProto& proto) {
  if (!value.dtype) return;
  onnx::TypeProto::Tensor& type = *proto.mutable_tensor_type();
  type.set_elem_type(static_cast<int>(onnx_type(*value.dtype)));
  if (!value.shape) return;
  onnx::TensorShapeProto& shape = *type.mutable_shape();
  for (std::size_t axis = 0; axis < value.shape->size(); ++axis) {
    onnx::TensorShapeProto::Dimension& dimension = *shape.add_dim();
    if ((*value.shape)[axis] >= 0) {
      dimension.set_dim_value((*value.shape)[axis]);
    } else if (axis < value.dim_names.size() && !value.dim_names[axis].empty()) {
      dimension.set_dim_param(value.dim_names[axis]);
    }
  }
}

void read_type(const onnx::TypeProto& proto, Value& value) {
  const onnx::TypeProto::Tensor& type = proto.tensor_type();
  value.dtype = dtype_from_onnx(type.elem_type());
  if (!type.has_shape()) return;
  Shape& shape = value.shape.emplace();
  for (const auto& dimension : type.shape().dim()) {
    shape.push_back(dimension.has_dim_value() ? dimension.dim_value() : -1);
  }
}

onnx::AttributeProto make_attribute(const std::string& name, const Attribute& attribute) {
  const auto make = [&]<class T>(const T& value) {
    if constexpr (std::is_same_v<T, Tensor>) {
      Proto tensor;
      write_tensor(value, tensor);
      return onnx::MakeAttribute(name, std::move(tensor));
    } else if constexpr (std::is_same_v<T, std::shared_ptr<const Graph>>) {
      return onnx::MakeAttribute(name, onnx::GraphProto());
    } else {
      return onnx::MakeAttribute(name, value);
    }
  };
  return std::visit(make, attribute);
}

std::string label_of(const onnx::NodeProto& node) {
  return Node{.op = node.op_type(), .name = node.name()}.label();
}

std::string tidy_message(std::string_view message) {
  if (const std::size_t end = message.find("Error] "); end != std::string_view::npos) {
    message.remove_prefix(end + 7);
  }
  return std::string(message.substr(0, message.find('\n')));
}

}  // namespace foveal
