#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "foveal/tensor.h"
#include "foveal/unstable/tensors.h"

namespace foveal {

constexpr bool is_float(DType dtype) {
  return dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f64;
}

template <class T>
Tensor make_tensor(const std::vector<T>& values, Shape shape) {
  Tensor tensor(dtype_of<T>(), {static_cast<std::int64_t>(values.size())});
  std::copy(values.begin(), values.end(), tensor.values<T>().begin());
  return tensor.reshaped(std::move(shape));
}

template <class T>
Tensor make_tensor(const std::vector<T>& values) {
  return make_tensor(values, {static_cast<std::int64_t>(values.size())});
}

/// A host tensor filled with zeros.
Tensor zeros(DType dtype, Shape shape);

}  // namespace foveal
