#pragma once

#include <cstdint>
#include <span>

#include "foveal/mask.h"
#include "foveal/tensor.h"

/// Colours laid over a picture's pixels, which are 0xAARRGGBB, row by row.
namespace foveal::media {

/// 0xRRGGBB. Any number has one.
std::uint32_t palette_colour(int number);

/// The mask is of the picture's size. Its edge gets the full colour.
void tint_mask(std::span<std::uint32_t> pixels, const Mask& mask, std::uint32_t colour);

/// `map` is a Result's column of the picture's size. Classes tint the picture. Numbers replace it:
/// one channel runs from dark to bright, and up to three are red, green and blue.
void tint_map(std::span<std::uint32_t> pixels, const Tensor& map);

/// The lowest and highest of the finite numbers, or zeros if there are none.
struct NumberRange {
  explicit NumberRange(std::span<const float> numbers);

  float low = 0;
  float high = 0;

  /// From 0 to 1.
  double fraction(float number) const;
};

}  // namespace foveal::media
