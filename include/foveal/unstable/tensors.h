#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "foveal/tensor.h"

#pragma GCC visibility push(default)

namespace foveal {

/// A host tensor's elements in another type, as ONNX's Cast gives them. Shares them if it is equal.
Tensor convert(const Tensor& tensor, DType dtype);

template <class T>
std::vector<T> to_vector(const Tensor& tensor) {
  const Tensor converted = convert(tensor, dtype_of<T>());
  const auto values = converted.values<const T>();
  return {values.begin(), values.end()};
}

Shape row_major_strides(std::span<const std::int64_t> shape);

}  // namespace foveal

#pragma GCC visibility pop
