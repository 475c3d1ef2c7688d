#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "foveal/detector.h"

namespace foveal::cli {

/// The class's name, or its number where it has none.
std::string label_of(int id, std::span<const std::string> labels);

/// Appends `,"detections":[...]`.
void append_detections(std::string& json, const Detections& detections,
                       std::span<const std::string> labels);

/// A line a box: class, centre and size as fractions of the image.
std::string yolo_text(const Detections& detections, int width, int height);

/// A line a box: xmin, ymin, xmax, ymax, score and class, with tabs between.
std::string tsv_text(const Detections& detections);

/// Turns JSON lines into one array of COCO results, so that a resumed run needs only its lines.
class CocoWriter {
 public:
  CocoWriter(std::span<const std::string> labels, std::function<void(std::string_view)> write);

  void add(std::string_view lines);
  void finish();

 private:
  std::function<void(std::string_view)> write_;
  bool coco_classes_;
  bool empty_ = true;
};

}  // namespace foveal::cli
