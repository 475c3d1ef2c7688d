#pragma once

#include <cstdint>
#include <span>

#include "formats/rle.h"
#include "tools/eval/dataset.h"

namespace foveal::eval {

/// x and y of each corner in turn.
using Polygon = std::span<const double>;

/// The union of the polygons, with exactly the pixels that pycocotools gives them.
Runs rasterize(std::span<const Polygon> polygons, std::int64_t width, std::int64_t height);

/// The number of ones.
double mask_area(const Runs& runs);

/// The upright box around points, which have `stride` numbers each.
Rectangle bounds_of(std::span<const double> points, std::size_t stride);

/// The rotated box of least area around a polygon of four corners.
RotatedBox rotated_box_of(Polygon corners);

}  // namespace foveal::eval
