#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "foveal/tensor.h"

namespace foveal {

/// Throws InvalidInput if a dimension is negative or the product overflows.
std::int64_t element_count(std::span<const std::int64_t> shape);

/// "[1,3,640,640]", with "?" for a dimension that is not known.
std::string shape_text(std::span<const std::int64_t> shape);

/// Maps a possibly negative axis into 0..rank-1, or throws InvalidInput.
int normalize_axis(std::int64_t axis, std::size_t rank);

Shape row_major_strides(std::span<const std::int64_t> shape);

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

}  // namespace foveal
