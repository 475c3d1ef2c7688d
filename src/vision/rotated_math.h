// How much two rotated boxes overlap: ProbIoU (Llerena and others, 2021), as Ultralytics has it.
#pragma once

#include "vision/decode_math.h"

namespace foveal::vision {

/// A rotated box as a Gaussian, in the canvas's pixels.
struct alignas(16) RotatedContender {
  float x, y;
  /// The covariance.
  float xx, yy, xy;
  /// Only boxes of one group suppress each other.
  int group;
  Key key;
};

/// `found` has the box in the picture's pixels, before it is turned.
FOVEAL_SHARED RotatedContender rotated_contender(const Decoding& rule, const ImageRow& row,
                                                 const Detection& found, float angle, Key key) {
  const Corners box = found.box;
  const float width = (box.x2 - box.x1) / row.back_x;
  const float height = (box.y2 - box.y1) / row.back_y;
  const float along = width * width / 12;
  const float across = height * height / 12;
  const float cosine = cosf(angle);
  const float sine = sinf(angle);
  return {(box.x1 + box.x2) / 2 / row.back_x,
          (box.y1 + box.y2) / 2 / row.back_y,
          along * cosine * cosine + across * sine * sine,
          along * sine * sine + across * cosine * cosine,
          (along - across) * cosine * sine,
          rule.class_agnostic ? 0 : found.class_id,
          key};
}

/// 1 less the Hellinger distance, which follows from the Bhattacharyya distance.
FOVEAL_SHARED float prob_iou(const RotatedContender& a, const RotatedContender& b) {
  constexpr float kTiny = 1e-7F;
  const float xx = a.xx + b.xx;
  const float yy = a.yy + b.yy;
  const float xy = a.xy + b.xy;
  const float dx = a.x - b.x;
  const float dy = a.y - b.y;
  const float joint = xx * yy - xy * xy;
  const float apart =
      greater(a.xx * a.yy - a.xy * a.xy, 0.0F) * greater(b.xx * b.yy - b.xy * b.xy, 0.0F);
  const float of_centres = (xx * dy * dy + yy * dx * dx - 2 * xy * dx * dy) / (joint + kTiny) / 4;
  const float of_shapes = logf(joint / (4 * sqrtf(apart) + kTiny) + kTiny) / 2;
  const float distance = clamped(of_centres + of_shapes, kTiny, 100.0F);
  return 1 - sqrtf(1 - expf(-distance) + kTiny);
}

/// Any better box suppresses, even one that is suppressed itself ("Fast NMS").
FOVEAL_SHARED bool suppresses(const Decoding& rule, const RotatedContender& better,
                              const RotatedContender& own, float threshold) {
  if (better.group != own.group) return false;
  const float amount = prob_iou(better, own);
  return rule.overlap_inclusive ? amount >= threshold : amount > threshold;
}

}  // namespace foveal::vision
