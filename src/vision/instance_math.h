// What a detection may have beside its box: an angle, keypoints and a mask.
//
// The payload is a PayloadHeader, an Instance for each detection, their Keypoints, and their masks.
// A mask is the bits inside its window. Each band of 32 rows has a word for each column, whose
// lowest bit is the top row.
#pragma once

#include "vision/decode_math.h"
#include "vision/payload_math.h"
#include "vision/sample_math.h"

namespace foveal::vision {

enum class MaskKind : unsigned char {
  none,
  prototypes,  ///< A row's coefficients times planes over the canvas, cut to its box. Ultralytics.
  picture,     ///< Each row has a plane over the canvas. RF-DETR, torchvision's Mask R-CNN.
  box,         ///< Each row has a small plane over its box. Mask R-CNN before pasting.
};

struct InstanceRule {
  /// Of the keypoints.
  BoxUnits units = BoxUnits::pixels;
  /// Boxes and keypoints are kept inside the picture.
  bool clip = true;
  int points = 0;
  /// Each point's columns: x, y, and with more than two a score.
  int point_columns = 0;
  bool point_logits = false;
  MaskKind masks = MaskKind::none;
  /// A pixel is in the mask if its value is above this.
  float mask_threshold = 0;
};

struct Instance {
  /// Of a rotated box: before it is turned about its centre.
  Corners box;
  float score;
  int class_id;
  float angle;
  /// How many tiles the masks before this one have.
  int first_tile;
  /// The pixels outside it are not in the mask.
  Rect window;
  /// Where the mask starts, in words from the payload's start.
  long long first_word;
};

struct Keypoint {
  float x, y, score;
};

constexpr int kBandRows = 32;
/// The side of the square of pixels that a GPU's block makes at a time.
constexpr int kMaskTile = 64;
/// Bilinear taps have no more weights than this.
constexpr int kMaskTaps = 3;

/// Where the masks start, in bytes.
FOVEAL_SHARED long long masks_offset(int points, int count) {
  const long long row =
      int{sizeof(Instance)} + static_cast<long long>(points) * int{sizeof(Keypoint)};
  return kHeaderBytes + count * row;
}

FOVEAL_SHARED long long words_in(Rect window) {
  return static_cast<long long>(window.width) * cells_across(window.height, kBandRows);
}

FOVEAL_SHARED int tiles_in(Rect window) {
  return cells_across(window.width, kMaskTile) * cells_across(window.height, kMaskTile);
}

/// `column(i)` is the row's number i, from its first point's x.
template <class Column>
FOVEAL_SHARED Keypoint decode_keypoint(const InstanceRule& rule, const ImageRow& row, Size canvas,
                                       int point, Column column) {
  const int first = point * rule.point_columns;
  const float x = column(first);
  const float y = column(first + 1);
  float score = 1;
  if (rule.point_columns > 2) {
    score = rule.point_logits ? logistic(column(first + 2)) : column(first + 2);
  }
  Decoding as_corners;
  as_corners.units = rule.units;
  Corners place = decode_box(as_corners, row, canvas, 0, {x, y, x, y});
  if (rule.clip && is_finite(place)) place = clip_box(place, row);
  return {place.x1, place.y1, score};
}

FOVEAL_SHARED bool is_sound(const Keypoint& point) {
  return is_finite(point.x) && is_finite(point.y) && is_finite(point.score);
}

/// The first and last cells of a plane that are above the threshold. None: left > right.
struct CellBounds {
  int left = 0x7fffffff;
  int top = 0x7fffffff;
  int right = -1;
  int bottom = -1;

  FOVEAL_SHARED void add(int x, int y) {
    left = lesser(left, x);
    top = lesser(top, y);
    right = greater(right, x);
    bottom = greater(bottom, y);
  }
};

/// The first pixel whose taps start at `cell` or later, or the number of pixels.
FOVEAL_SHARED int first_pixel_from(const GridAxis& axis, int cell) {
  int low = 0;
  for (int high = axis.pixels; low < high;) {
    const int middle = (low + high) / 2;
    if (taps_at(axis, middle, Sampling::bilinear).first < cell) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

FOVEAL_SHARED Rect window_between(int left, int top, int right, int bottom) {
  return left < right && top < bottom ? Rect{left, top, right - left, bottom - top} : Rect{};
}

/// The pixels that may be in a mask. `bounds` is read only for MaskKind::picture.
FOVEAL_SHARED Rect mask_window(MaskKind kind, const ImageRow& row, const GridAxes& axes,
                               Corners box, CellBounds bounds) {
  if (kind == MaskKind::none) return {};
  if (kind == MaskKind::picture) {
    return window_between(first_pixel_from(axes.x, bounds.left - (kMaskTaps - 1)),
                          first_pixel_from(axes.y, bounds.top - (kMaskTaps - 1)),
                          first_pixel_from(axes.x, bounds.right + 1),
                          first_pixel_from(axes.y, bounds.bottom + 1));
  }
  // A float may round a very long picture's size up.
  const auto edge = [](float place, int size) { return lesser(static_cast<int>(place), size); };
  const auto start = [&](float place) {
    return kind == MaskKind::box ? floorf(place) : ceilf(place);
  };
  if (!is_finite(box)) return {};
  box = clip_box(box, row);
  return window_between(edge(start(box.x1), row.width), edge(start(box.y1), row.height),
                        edge(ceilf(box.x2), row.width), edge(ceilf(box.y2), row.height));
}

/// Along one side of a box from `low` to `high`. As Detectron2 pastes a mask: bilinear, with zeros
/// around the plane.
FOVEAL_SHARED GridTaps box_taps(float low, float high, int cells, int pixel) {
  const auto size = static_cast<float>(cells);
  const float part = (static_cast<float>(pixel) + 0.5F - low) / greater(high - low, 1e-6F);
  const float place = clamped(part * size - 0.5F, -1.0F, size);
  const int cell = static_cast<int>(floorf(place));
  const float rest = place - static_cast<float>(cell);
  GridTaps taps{clamped(cell, 0, cells - 1), {}};
  if (cell < cells) taps.add(cell, 1 - rest);
  if (cell + 1 < cells) taps.add(cell + 1, rest);
  return taps;
}

/// How one detection's plane lies over the picture. `box` is not clipped.
struct MaskPlace {
  MaskKind kind;
  GridAxes axes;
  Corners box;

  FOVEAL_SHARED GridTaps across(int x) const {
    return kind == MaskKind::box ? box_taps(box.x1, box.x2, axes.x.cells, x)
                                 : taps_at(axes.x, x, Sampling::bilinear);
  }
  FOVEAL_SHARED GridTaps down(int y) const {
    return kind == MaskKind::box ? box_taps(box.y1, box.y2, axes.y.cells, y)
                                 : taps_at(axes.y, y, Sampling::bilinear);
  }
};

/// The cells that the pixels between these taps read. They may pass the grid's edge.
FOVEAL_SHARED Rect cells_under(const GridTaps& left, const GridTaps& top, const GridTaps& right,
                               const GridTaps& bottom) {
  return {left.first, top.first, right.first + kMaskTaps - left.first,
          bottom.first + kMaskTaps - top.first};
}

/// One column of a band, whose `rows` have the taps `down`. `cell(x, y)` is the plane's value.
template <class Cell>
FOVEAL_SHARED unsigned mask_word(const GridTaps& across, const GridTaps* down, int rows,
                                 float threshold, Cell cell) {
  unsigned word = 0;
  int held = -1;
  float sums[kMaskTaps] = {};
  for (int row = 0; row < rows; ++row) {
    const GridTaps& taps = down[row];
    if (taps.first != held) {
      held = taps.first;
      for (int y = 0; y < kMaskTaps; ++y) {
        sums[y] = 0;
        for (int x = 0; x < kMaskTaps; ++x)
          sums[y] += across.weight[x] * cell(across.first + x, held + y);
      }
    }
    float value = 0;
    for (int y = 0; y < kMaskTaps; ++y) value += taps.weight[y] * sums[y];
    word |= (value > threshold ? 1U : 0U) << row;
  }
  return word;
}

}  // namespace foveal::vision
