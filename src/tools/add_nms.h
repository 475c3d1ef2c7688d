#pragma once

#include <optional>
#include <string>

#include "engine/model.h"

namespace foveal {

struct NmsSettings {
  /// As DetectorOptions::recipe. It says where the head keeps its boxes and scores.
  std::string recipe;
  /// Default: the recipe's.
  std::optional<float> conf;
  std::optional<float> iou;
  int max_det = 100;
  bool class_agnostic = false;
  /// Plain ONNX operators in place of EfficientNMS_TRT.
  bool standard = false;
};

/// The model's graph with NMS behind its raw YOLO head, and the outputs num_det, detection_boxes,
/// detection_scores and detection_classes.
Graph with_nms(const Model& model, const NmsSettings& settings);

}  // namespace foveal
