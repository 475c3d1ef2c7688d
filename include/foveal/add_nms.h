#pragma once

#include <filesystem>
#include <optional>
#include <string>

#pragma GCC visibility push(default)

namespace foveal {

struct AddNmsOptions {
  /// As DetectorOptions::recipe. It says where the head keeps its boxes and scores.
  std::string recipe{};
  /// Default: the recipe's.
  std::optional<float> conf{};
  std::optional<float> iou{};
  int max_det = 100;
  bool class_agnostic = false;
  /// Plain ONNX operators in place of EfficientNMS_TRT.
  bool standard = false;
};

/// Writes `model` as ONNX with NMS behind its raw YOLO head, and the outputs num_det,
/// detection_boxes, detection_scores and detection_classes. Replaces only a file that it wrote.
void add_nms(const std::string& model, const std::filesystem::path& output,
             const AddNmsOptions& options = {});

}  // namespace foveal

#pragma GCC visibility pop
