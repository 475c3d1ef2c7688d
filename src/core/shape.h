#pragma once

#include <cstdint>
#include <span>

#include "foveal/tensor.h"
#include "foveal/unstable/tensors.h"
#include "foveal/unstable/text.h"

namespace foveal {

/// Throws InvalidInput if a dimension is negative or the product overflows.
std::int64_t element_count(std::span<const std::int64_t> shape);

/// Maps a possibly negative axis into 0..rank-1, or throws InvalidInput.
int normalize_axis(std::int64_t axis, std::size_t rank);

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

}  // namespace foveal
