#pragma once

#include <span>
#include <vector>

#include "foveal/image.h"
#include "foveal/tensor.h"

/// Boxes as callers give them.
namespace foveal {

/// `boxes` as [n, 4, 6 or 8], from that, one box, or nothing. Throws for any other shape.
Tensor box_rows(const Tensor& boxes);
/// The first four columns of box_rows(), from any device and type.
std::vector<Box> boxes_in(const Tensor& rows);

/// Throws if they are all in fractions of the image. One tiny box among others, or one of whole
/// pixels, is taken at its word.
void refuse_fractions(std::span<const Box> boxes);

inline Box whole_box(const Image& image) {
  return {0, 0, static_cast<float>(image.width), static_cast<float>(image.height)};
}

}  // namespace foveal
