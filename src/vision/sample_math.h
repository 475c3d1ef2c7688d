// From a grid that covers the canvas, such as masks' prototypes or a depth map, to the picture's
// own pixels. The arithmetic is that of PyTorch's interpolate().
#pragma once

#include "vision/image_math.h"

namespace foveal::vision {

enum class Sampling : unsigned char {
  bilinear,
  corners,  ///< Bilinear, with the first and last pixels on the first and last cells.
  bicubic,
  nearest,
};

/// One side of a grid. Its `cells` are first resized to `fine` ones, so that the padding splits
/// none. `length` of those from `first` on are the picture, and are resized to its `pixels`.
struct GridAxis {
  int cells, fine, first, length, pixels;
};

struct GridAxes {
  GridAxis x, y;
};

constexpr int kGridTaps = 4;

/// A pixel as a weighted sum of the cells from `first` on. A cell past the grid has no weight.
struct GridTaps {
  int first;
  float weight[kGridTaps];

  FOVEAL_SHARED void add(int cell, float amount) {
    for (int i = 0; i < kGridTaps; ++i) weight[i] += cell == first + i ? amount : 0.0F;
  }
};

FOVEAL_SHARED int common_divisor(int a, int b) {
  while (b != 0) {
    const int rest = a % b;
    a = b;
    b = rest;
  }
  return a < 0 ? -a : a;
}

/// The coarsest grid, no coarser than `grid`, on whose lines the picture's edges lie.
FOVEAL_SHARED Size fine_grid(Rect target, Size canvas, Size grid) {
  const bool covers = target.width == canvas.width && target.height == canvas.height;
  if (covers || grid.width > canvas.width || grid.height > canvas.height) return grid;
  int unit = canvas.width / grid.width;
  if (grid.width * unit != canvas.width || grid.height * unit != canvas.height) return canvas;
  unit = common_divisor(common_divisor(unit, target.x), target.y);
  unit = common_divisor(common_divisor(unit, target.width), target.height);
  return {canvas.width / unit, canvas.height / unit};
}

FOVEAL_SHARED GridAxes axes_of(const ImageRow& row, Size canvas, Size grid, Sampling sampling) {
  const Rect target = row.target;
  const bool refines = sampling == Sampling::bilinear || sampling == Sampling::nearest;
  const Size fine = refines ? fine_grid(target, canvas, grid) : grid;
  const float across = static_cast<float>(fine.width) / static_cast<float>(canvas.width);
  const float down = static_cast<float>(fine.height) / static_cast<float>(canvas.height);
  const auto scaled = [](int pixels, float ratio) {
    return static_cast<int>(rintf(static_cast<float>(pixels) * ratio));
  };
  return {{grid.width, fine.width, scaled(target.x, across),
           greater(scaled(target.width, across), 1), row.width},
          {grid.height, fine.height, scaled(target.y, down),
           greater(scaled(target.height, down), 1), row.height}};
}

/// A place among cells: `rest` of the way from `cell` to the next.
struct Between {
  int cell;
  float rest;
};

FOVEAL_SHARED float ratio_of(int from, int to) {
  return static_cast<float>(from) / static_cast<float>(to);
}

/// The centre of cell `index` of `to`, among `from` cells.
FOVEAL_SHARED float centre_among(int index, int from, int to) {
  return ratio_of(from, to) * (static_cast<float>(index) + 0.5F) - 0.5F;
}

FOVEAL_SHARED Between between(float place, int cells) {
  place = clamped(place, 0.0F, static_cast<float>(cells - 1));
  const int cell = static_cast<int>(place);
  return {cell, place - static_cast<float>(cell)};
}

FOVEAL_SHARED int nearest_among(int index, int from, int to) {
  return lesser(static_cast<int>(static_cast<float>(index) * ratio_of(from, to)), from - 1);
}

/// The fine cell that is the picture's cell `index`. Where a crop cut the picture, the edge's.
FOVEAL_SHARED int fine_cell(const GridAxis& axis, int index) {
  return clamped(axis.first + clamped(index, 0, axis.length - 1), 0, axis.fine - 1);
}

/// Both resizings in one. The fourth weight is 0, and `first` never falls as the pixel rises.
FOVEAL_SHARED GridTaps linear_taps(const GridAxis& axis, float place) {
  const Between outer = between(place, axis.length);
  const auto inner = [&](int index) {
    return between(centre_among(fine_cell(axis, index), axis.cells, axis.fine), axis.cells);
  };
  const Between low = inner(outer.cell);
  const Between high = inner(outer.cell + 1);
  GridTaps taps{low.cell, {}};
  taps.add(low.cell, (1 - outer.rest) * (1 - low.rest));
  taps.add(low.cell + 1, (1 - outer.rest) * low.rest);
  taps.add(high.cell, outer.rest * (1 - high.rest));
  taps.add(high.cell + 1, outer.rest * high.rest);
  return taps;
}

FOVEAL_SHARED GridTaps cubic_taps(const GridAxis& axis, float place) {
  constexpr float kSharpness = -0.75F;
  const int start = static_cast<int>(floorf(place)) - 1;
  GridTaps taps{fine_cell(axis, start), {}};
  for (int i = 0; i < kGridTaps; ++i) {
    const float t = fabsf(place - static_cast<float>(start + i));
    taps.add(fine_cell(axis, start + i), t <= 1
                                             ? ((kSharpness + 2) * t - (kSharpness + 3)) * t * t + 1
                                             : (((t - 5) * t + 8) * t - 4) * kSharpness);
  }
  return taps;
}

FOVEAL_SHARED GridTaps taps_at(const GridAxis& axis, int pixel, Sampling sampling) {
  if (sampling == Sampling::nearest) {
    const int cell = fine_cell(axis, nearest_among(pixel, axis.length, axis.pixels));
    return {nearest_among(cell, axis.cells, axis.fine), {1, 0, 0, 0}};
  }
  if (sampling == Sampling::corners) {
    const float step = ratio_of(axis.length - 1, greater(axis.pixels - 1, 1));
    return linear_taps(axis, step * static_cast<float>(pixel));
  }
  const float place = centre_among(pixel, axis.length, axis.pixels);
  return sampling == Sampling::bicubic ? cubic_taps(axis, place) : linear_taps(axis, place);
}

}  // namespace foveal::vision
