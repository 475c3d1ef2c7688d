#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "foveal/image.h"

namespace foveal::media {

struct Annotation {
  Box box;
  std::string label;
  /// Any number; equal ones share a colour.
  int colour = 0;
  /// As x, y.
  std::vector<std::array<float, 2>> points;
};

/// A copy of a host image in RGB, with the annotations on it. The first ends up on top.
Image draw(const Image& image, std::span<const Annotation> annotations);

}  // namespace foveal::media
