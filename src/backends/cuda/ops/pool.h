#pragma once

#include <cstdint>

#include "backends/cuda/lowering.h"

namespace foveal::cuda {

/// Each pixel of `y` becomes the largest of those of `x` that are within `radius` of it along each
/// axis. Both are [batch, channels, height, width].
void max_pool_around(Lowering& op, const View& x, std::int64_t radius, const View& y);

}  // namespace foveal::cuda
