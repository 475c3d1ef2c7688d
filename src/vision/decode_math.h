// From a row of a detector's head to a score and a box.
#pragma once

#include "vision/image_math.h"
#include "vision/overlap_math.h"

namespace foveal::vision {

/// What a row's four box numbers mean.
enum class BoxCoding : unsigned char {
  corners,         ///< x1, y1, x2, y2.
  centre,          ///< Centre x, centre y, width, height.
  grid_exp,        ///< Centre = (t + cell) stride; size = exp(t) stride. YOLOX and YuNet.
  grid_distances,  ///< From the cell's corner to the left, top, right and bottom, in strides.
                   ///< SCRFD.
  grid_tanh,       ///< Centre = (tanh(t) + cell) stride; size = sigmoid(t) canvas. FastestDet.
  corner_size,     ///< x1, y1, width, height.
};

/// What boxes that are not on a grid count in.
enum class BoxUnits : unsigned char {
  pixels,  ///< Pixels of the canvas.
  canvas,  ///< Fractions of the canvas.
  image,   ///< Fractions of the image, whatever padding it got.
};

/// What turns the head's numbers into probabilities.
enum class Activation : unsigned char { none, sigmoid, softmax };

/// Which boxes suppression compares.
enum class Suppression : unsigned char {
  none,
  exact,
  plus_one,   ///< Both ends count as pixels, as in SCRFD.
  truncated,  ///< Position and size are cut to integers, as in OpenCV's YuNet.
};

/// Rows run over the levels, then each level's cells row by row, then a cell's anchors.
struct Grid {
  /// Each level has twice the stride of the one before.
  int first_stride = 8;
  int levels = 3;
  int anchors = 1;
};

struct Decoding {
  BoxCoding coding = BoxCoding::corners;
  BoxUnits units = BoxUnits::pixels;
  /// Each pair of the four numbers has y before x, as in TensorFlow.
  bool y_first = false;
  Grid grid;

  Activation activation = Activation::none;
  /// 0: score = objectness x class. Otherwise objectness^this x class^(1 - this), both clamped.
  float objectness_power = 0;
  /// A column of the scores that is never reported, or -1.
  int background = -1;
  /// Added to every class id.
  int class_offset = 0;
  /// Every class of a row is a candidate, not only its best.
  bool multi_label = false;
  /// A score equal to the threshold passes.
  bool score_inclusive = false;

  Suppression suppression = Suppression::exact;
  /// An overlap equal to the threshold suppresses.
  bool overlap_inclusive = false;
  bool class_agnostic = false;
  /// Only so many of an image's best candidates are looked at.
  int max_candidates = 30000;
  bool clip = true;
};

/// A row of Detect's output, an int32 tensor [images, capacity, kDetectionWords], best first.
struct Detection {
  Corners box;
  float score;
  int class_id;
  /// The head's row that it came from.
  int index;
  /// How many of this image's rows are in use. The rest are zero but for this.
  int count;
};

constexpr int kDetectionWords = 8;
static_assert(sizeof(Detection) == sizeof(int) * kDetectionWords);

FOVEAL_SHARED bool is_sound(const Detection& detection) {
  return is_finite(detection.box) && is_finite(detection.score) && detection.class_id >= 0;
}

struct Cell {
  float column, row, stride;
};

FOVEAL_SHARED int cells_across(int pixels, int stride) { return (pixels + stride - 1) / stride; }

/// The rows that a head on this grid has.
FOVEAL_SHARED long long rows_of(Grid grid, Size canvas) {
  long long cells = 0;
  for (int level = 0, stride = grid.first_stride; level < grid.levels; ++level, stride *= 2) {
    const long long columns = cells_across(canvas.width, stride);
    cells += columns * cells_across(canvas.height, stride);
  }
  return cells * grid.anchors;
}

FOVEAL_SHARED Cell cell_of(Grid grid, Size canvas, int index) {
  int cell = index / grid.anchors;
  int stride = grid.first_stride;
  for (int level = 1; level < grid.levels; ++level, stride *= 2) {
    const int cells = cells_across(canvas.width, stride) * cells_across(canvas.height, stride);
    if (cell < cells) break;
    cell -= cells;
  }
  const int columns = cells_across(canvas.width, stride);
  const int row = cell / columns;
  return {static_cast<float>(cell % columns), static_cast<float>(row), static_cast<float>(stride)};
}

FOVEAL_SHARED Corners to_corners(BoxCoding coding, Corners t) {
  if (coding == BoxCoding::corner_size) return {t.x1, t.y1, t.x1 + t.x2, t.y1 + t.y2};
  return coding == BoxCoding::centre ? from_centre(t.x1, t.y1, t.x2, t.y2) : t;
}

FOVEAL_SHARED bool is_on_grid(BoxCoding coding) {
  return coding != BoxCoding::corners && coding != BoxCoding::centre &&
         coding != BoxCoding::corner_size;
}

/// The box of row `index`, whose numbers are `t`, in the image's pixels and not yet clipped.
FOVEAL_SHARED Corners decode_box(const Decoding& rule, const ImageRow& image, Size canvas,
                                 int index, Corners t) {
  const auto width = static_cast<float>(canvas.width);
  const auto height = static_cast<float>(canvas.height);
  if (rule.y_first) t = {t.y1, t.x1, t.y2, t.x2};
  Corners box = to_corners(rule.coding, t);
  if (is_on_grid(rule.coding)) {
    const Cell cell = cell_of(rule.grid, canvas, index);
    const float x = cell.column;
    const float y = cell.row;
    const float s = cell.stride;
    if (rule.coding == BoxCoding::grid_exp) {
      box = from_centre((t.x1 + x) * s, (t.y1 + y) * s, expf(t.x2) * s, expf(t.y2) * s);
    } else if (rule.coding == BoxCoding::grid_distances) {
      box = {(x - t.x1) * s, (y - t.y1) * s, (x + t.x2) * s, (y + t.y2) * s};
    } else {
      box = from_centre((tanhf(t.x1) + x) * s, (tanhf(t.y1) + y) * s, logistic(t.x2) * width,
                        logistic(t.y2) * height);
    }
  }
  if (rule.units == BoxUnits::image) {
    const Rect part = image.source;
    const auto x = static_cast<float>(part.x);
    const auto y = static_cast<float>(part.y);
    const auto w = static_cast<float>(part.width);
    const auto h = static_cast<float>(part.height);
    return {box.x1 * w + x, box.y1 * h + y, box.x2 * w + x, box.y2 * h + y};
  }
  if (rule.units == BoxUnits::canvas) {
    box = {box.x1 * width, box.y1 * height, box.x2 * width, box.y2 * height};
  }
  const Point first = to_image(image, {box.x1, box.y1});
  const Point second = to_image(image, {box.x2, box.y2});
  return {first.x, first.y, second.x, second.y};
}

FOVEAL_SHARED Corners clip_box(Corners box, const ImageRow& image) {
  const auto width = static_cast<float>(image.width);
  const auto height = static_cast<float>(image.height);
  return {clamped(box.x1, 0.0F, width), clamped(box.y1, 0.0F, height), clamped(box.x2, 0.0F, width),
          clamped(box.y2, 0.0F, height)};
}

/// EfficientNMS's box from its numbers and its anchor.
FOVEAL_SHARED Corners apply_anchor(BoxCoding coding, Corners t, Corners anchor) {
  if (coding == BoxCoding::centre) {
    return from_centre(t.x1 * anchor.x2 + anchor.x1, t.y1 * anchor.y2 + anchor.y1,
                       anchor.x2 * expf(t.x2), anchor.y2 * expf(t.y2));
  }
  t = ordered(t);
  anchor = ordered(anchor);
  return {t.x1 + anchor.x1, t.y1 + anchor.y1, t.x2 + anchor.x2, t.y2 + anchor.y2};
}

/// The best of some of a row's numbers. Of equal ones the first column wins.
struct Best {
  float number = -3.402823466e38F;
  int column = -1;
  float runner_up = -3.402823466e38F;

  /// Columns come in rising order.
  FOVEAL_SHARED void add(const Decoding& rule, float next, int at) {
    if (rule.background >= 0 && at == rule.background) return;
    runner_up = greater(runner_up, lesser(number, next));
    if (next > number) {
      number = next;
      column = at;
    }
  }
};

/// What a class's score depends on besides its own number.
struct RowScale {
  bool has_objectness = false;
  float objectness = 1;
  /// For softmax: the row's largest number, and the sum of exp(number - largest).
  float largest = 0;
  float sum = 1;
};

/// Never falls as `number` rises, so a row's best class can be found before any of this is done.
FOVEAL_SHARED float class_score(const Decoding& rule, const RowScale& row, float number) {
  float score = number;
  if (rule.activation == Activation::sigmoid) score = logistic(number);
  if (rule.activation == Activation::softmax) score = expf(number - row.largest) / row.sum;
  if (!row.has_objectness) return score;
  float objectness = row.objectness;
  if (rule.activation != Activation::none) objectness = logistic(objectness);
  if (rule.objectness_power == 0) return score * objectness;
  score = clamped(score, 0.0F, 1.0F);
  objectness = clamped(objectness, 0.0F, 1.0F);
  if (rule.objectness_power == 0.5F) return sqrtf(score * objectness);
  return powf(objectness, rule.objectness_power) * powf(score, 1 - rule.objectness_power);
}

FOVEAL_SHARED bool passes(const Decoding& rule, float score, float threshold) {
  return rule.score_inclusive ? score >= threshold : score > threshold;
}

/// For a head that gives class ids as numbers. -1 unless `number` can be one.
FOVEAL_SHARED int class_from(float number) {
  const bool is_whole = fabsf(number - rintf(number)) <= 0.01F;
  return is_whole && number >= 0 && number <= 16777216.0F ? static_cast<int>(rintf(number)) : -1;
}

FOVEAL_SHARED Contender contender(const Decoding& rule, Corners box, int class_id) {
  box = ordered(box);
  if (rule.suppression == Suppression::plus_one) box = {box.x1, box.y1, box.x2 + 1, box.y2 + 1};
  if (rule.suppression == Suppression::truncated) {
    const float x = truncf(box.x1);
    const float y = truncf(box.y1);
    box = {x, y, x + truncf(box.x2 - box.x1), y + truncf(box.y2 - box.y1)};
  }
  return {box, rule.class_agnostic ? 0 : class_id};
}

FOVEAL_SHARED bool suppresses(const Decoding& rule, Corners a, Corners b, float threshold) {
  const float amount = overlap(a, b);
  return rule.overlap_inclusive ? amount >= threshold : amount > threshold;
}

}  // namespace foveal::vision
