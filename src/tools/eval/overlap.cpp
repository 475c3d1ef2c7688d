#include "tools/eval/overlap.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "tools/eval/polygons.h"

namespace foveal::eval {
namespace {

// The order of the arithmetic is pycocotools', so that an overlap that lies exactly on a threshold
// falls on the same side of it.

double iou_of(double shared, double found_area, double truth_area, const Object& truth) {
  return shared / (truth.is_crowd ? found_area : found_area + truth_area - shared);
}

double box_iou(const Object& found, const Object& truth) {
  const Rectangle& a = found.box;
  const Rectangle& b = truth.box;
  const double width = std::min(a[0] + a[2], b[0] + b[2]) - std::max(a[0], b[0]);
  const double height = std::min(a[1] + a[3], b[1] + b[3]) - std::max(a[1], b[1]);
  if (width <= 0 || height <= 0) return 0;
  return iou_of(width * height, a[2] * a[3], b[2] * b[3], truth);
}

struct ExpandedMask {
  explicit ExpandedMask(const Object& object)
      : ends(expand_runs(object.mask)), area(mask_area(ends)) {
    std::partial_sum(ends.begin(), ends.end(), ends.begin());
  }

  /// Where each run ends, so that the ones lie from each even item to the next.
  Runs ends;
  double area;
};

double shared_pixels(const Runs& a, const Runs& b) {
  std::uint32_t shared = 0;
  for (std::size_t i = 0, j = 0; i + 1 < a.size() && j + 1 < b.size();) {
    const std::uint32_t begin = std::max(a[i], b[j]);
    const std::uint32_t end = std::min(a[i + 1], b[j + 1]);
    if (end > begin) shared += end - begin;
    (a[i + 1] < b[j + 1] ? i : j) += 2;
  }
  return shared;
}

std::vector<double> mask_ious(Objects found, Objects truths) {
  std::vector<ExpandedMask> wanted;
  wanted.reserve(truths.size());
  for (const Object* truth : truths) wanted.emplace_back(*truth);
  std::vector<double> ious;
  for (const Object* object : found) {
    const ExpandedMask mask(*object);
    for (std::size_t i = 0; i < truths.size(); ++i) {
      const double shared = shared_pixels(mask.ends, wanted[i].ends);
      ious.push_back(shared == 0 ? 0 : iou_of(shared, mask.area, wanted[i].area, *truths[i]));
    }
  }
  return ious;
}

/// How far `value` lies outside a box's side that is made three times as long.
double distance_outside(double value, double start, double length) {
  return std::max(0.0, start - length - value) + std::max(0.0, value - (start + length * 2));
}

/// Object keypoint similarity. For a truth with no labelled point, it says how near its box is.
double oks(const Object& found, const Object& truth, const Dataset& dataset) {
  const auto is_labelled = [&](std::size_t point) { return truth.keypoints[3 * point + 2] > 0; };
  std::size_t labelled = 0;
  for (std::size_t point = 0; point < truth.keypoints.size() / 3; ++point) {
    labelled += is_labelled(point) ? 1 : 0;
  }
  const double area =
      truth.area * dataset.keypoint_area_share + std::numeric_limits<double>::epsilon();
  double sum = 0;
  for (std::size_t point = 0; point < dataset.keypoint_count; ++point) {
    if (labelled > 0 && !is_labelled(point)) continue;
    double squares = 0;
    for (const std::size_t axis : {0, 1}) {
      const double value = found.keypoints[3 * point + axis];
      const double distance = labelled > 0
                                  ? value - truth.keypoints[3 * point + axis]
                                  : distance_outside(value, truth.box[axis], truth.box[axis + 2]);
      squares += distance * distance;
    }
    const double spread = 2 * dataset.sigmas[point];
    sum += std::exp(-squares / (spread * spread) / area / 2);
  }
  return sum / static_cast<double>(labelled > 0 ? labelled : dataset.keypoint_count);
}

/// Of the uniform distribution over a rotated box.
struct Covariance {
  double xx;
  double yy;
  double xy;

  static Covariance of(const RotatedBox& box) {
    const double along = box[2] * box[2] / 12;
    const double across = box[3] * box[3] / 12;
    const double cos = std::cos(box[4]);
    const double sin = std::sin(box[4]);
    return {along * cos * cos + across * sin * sin, along * sin * sin + across * cos * cos,
            (along - across) * cos * sin};
  }
  double determinant() const { return std::max(xx * yy - xy * xy, 0.0); }
};

/// One less the Hellinger distance between the boxes' Gaussians, with Ultralytics' limits.
double prob_iou(const RotatedBox& a, const RotatedBox& b) {
  constexpr double kTiny = 1e-7;
  const Covariance first = Covariance::of(a);
  const Covariance second = Covariance::of(b);
  const Covariance sum{first.xx + second.xx, first.yy + second.yy, first.xy + second.xy};
  const double dx = a[0] - b[0];
  const double dy = a[1] - b[1];
  const double apart =
      (sum.yy * dx * dx - 2 * sum.xy * dx * dy + sum.xx * dy * dy) / (sum.determinant() + kTiny);
  const double unlike =
      sum.determinant() / (4 * std::sqrt(first.determinant() * second.determinant()) + kTiny);
  const double bhattacharyya = std::clamp(apart / 4 + std::log(unlike + kTiny) / 2, kTiny, 100.0);
  // The formula takes two boxes that both lack an area for alike, wherever they are.
  return sum.determinant() > 0 ? 1 - std::sqrt(1 - std::exp(-bhattacharyya) + kTiny) : 0;
}

double overlap_of(Kind kind, const Dataset& dataset, const Object& found, const Object& truth) {
  if (kind == Kind::boxes) return box_iou(found, truth);
  if (kind == Kind::keypoints) return oks(found, truth, dataset);
  return kind == Kind::rotated ? prob_iou(found.rotated, truth.rotated) : 1;
}

}  // namespace

std::vector<double> overlaps(Kind kind, const Dataset& dataset, Objects found, Objects truths) {
  if (found.empty() || truths.empty()) return {};
  if (kind == Kind::masks) return mask_ious(found, truths);
  std::vector<double> table;
  table.reserve(found.size() * truths.size());
  for (const Object* object : found) {
    for (const Object* truth : truths) table.push_back(overlap_of(kind, dataset, *object, *truth));
  }
  return table;
}

}  // namespace foveal::eval
