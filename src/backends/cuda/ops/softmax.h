#pragma once

#include <cstdint>

#include "backends/cuda/lowering.h"
#include "backends/cuda/ops/rows.h"

namespace foveal::cuda {

// As in softmax.cuh.
enum class Softmax : std::uint8_t {
  plain,
  logarithm,
  masked,  ///< A row that is all minus infinity gives zeros, not NaN.
};

void softmax(Lowering& op, Softmax kind, const View& x, const AxisMask& mask, const View& y);

}  // namespace foveal::cuda
