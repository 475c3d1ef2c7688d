#include "foveal/tensor.h"

#include <new>

#include "core/error.h"
#include "core/limits.h"
#include "core/shape.h"
#include "foveal/unstable/dtype_table.h"

namespace foveal {
namespace {

constexpr std::align_val_t kHostAlignment{64};

std::size_t checked_size(DType dtype, const Shape& shape) {
  if (shape.size() > limits::kTensorRank) {
    fail("a tensor of rank {} is past the limit of {}", shape.size(), limits::kTensorRank);
  }
  const auto size = static_cast<std::size_t>(element_count(shape));
  if (size > limits::kTensorBytes / size_of(dtype)) {
    fail("a {} tensor of shape {} is past the limit of {} GiB", name_of(dtype), shape_text(shape),
         limits::kTensorBytes >> 30);
  }
  return size;
}

}  // namespace

std::size_t size_of(DType dtype) { return dtype_info(dtype).size; }

std::string_view name_of(DType dtype) { return dtype_info(dtype).name; }

Tensor::Tensor(DType dtype, Shape shape)
    : shape_(std::move(shape)), size_(checked_size(dtype, shape_)), dtype_(dtype) {
  data_ = ::operator new(bytes(), kHostAlignment, std::nothrow);
  if (data_ == nullptr) {
    fail<DeviceError>("out of host memory for a {} tensor of shape {}", name_of(dtype),
                      shape_text(shape_));
  }
  owner_ =
      std::shared_ptr<void>(data_, [](void* data) { ::operator delete(data, kHostAlignment); });
}

Tensor Tensor::wrap(const void* data, DType dtype, Shape shape, Device device,
                    std::shared_ptr<const void> owner) {
  if (device.kind == Device::Kind::automatic) fail("a tensor's device cannot be \"auto\"");
  Tensor tensor;
  tensor.size_ = checked_size(dtype, shape);
  if (data == nullptr && tensor.size_ > 0)
    fail("a tensor of shape {} has no data", shape_text(shape));
  tensor.data_ = const_cast<void*>(data);
  tensor.owner_ = std::move(owner);
  tensor.shape_ = std::move(shape);
  tensor.dtype_ = dtype;
  tensor.device_ = device;
  return tensor;
}

Tensor Tensor::reshaped(Shape shape) const {
  if (checked_size(dtype_, shape) != size_) {
    fail("cannot reshape {} to {}", shape_text(shape_), shape_text(shape));
  }
  return wrap(data_, dtype_, std::move(shape), device_, owner_);
}

Tensor Tensor::rows(std::int64_t begin, std::int64_t end) const {
  if (shape_.empty() || begin < 0 || begin > end || end > shape_[0]) {
    fail("a tensor of shape {} has no rows {} to {}", shape_text(shape_), begin, end);
  }
  Shape shape = shape_;
  shape[0] = end - begin;
  const std::size_t offset = begin == 0 ? 0 : bytes() / shape_[0] * begin;
  return wrap(static_cast<std::byte*>(data_) + offset, dtype_, std::move(shape), device_, owner_);
}

void Tensor::require_host(DType wanted) const {
  if (device_.is_cuda()) fail("the tensor is on {}; copy it to the host first", device_.str());
  if (dtype_ != wanted) fail("the tensor holds {}, not {}", name_of(dtype_), name_of(wanted));
}

}  // namespace foveal
