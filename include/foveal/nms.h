#pragma once

#include <optional>

#include "foveal/device.h"
#include "foveal/tensor.h"

#pragma GCC visibility push(default)

namespace foveal {

/// The attributes of EfficientNMS_TRT, under their own names.
struct NmsOptions {
  /// A (box, class) pair is a candidate if it scores this or more.
  float score_threshold = 0.5F;
  /// A box is suppressed if it overlaps a better one by this or more.
  float iou_threshold = 0.5F;
  /// For each image, over all classes.
  int max_output_boxes = 100;
  /// A class to skip, or -1.
  int background_class = -1;
  /// The scores are logits.
  bool score_activation = false;
  /// 0: corners. 1: centre and size.
  int box_coding = 0;
  bool class_agnostic = false;
};

/// Best first. Unused slots are zero.
struct NmsResult {
  /// int32 [B,1].
  Tensor count;
  /// [B,K,4], always corners.
  Tensor boxes;
  /// [B,K].
  Tensor scores;
  /// int32 [B,K].
  Tensor classes;
};

/// EfficientNMS alone. `boxes` is [B,N,4], [B,N,1,4] or [B,N,C,4], `scores` is [B,N,C] or
/// [B,N,C,1], and `anchors` is [1,N,4] or [B,N,4]; all are float32 or all float16. It runs where
/// they are, and leaves its results there. On a GPU it is queued on `stream`, and the call waits
/// for it, so that a NaN throws NumericError here.
NmsResult efficient_nms(const Tensor& boxes, const Tensor& scores, const NmsOptions& options = {},
                        const std::optional<Tensor>& anchors = std::nullopt,
                        std::optional<Stream> stream = std::nullopt);

}  // namespace foveal

#pragma GCC visibility pop
