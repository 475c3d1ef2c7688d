#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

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
  /// As JSON. No two calls give the same.
  std::string new_image_id(const std::string& source, const std::string& frame);

  std::function<void(std::string_view)> write_;
  bool coco_classes_;
  bool empty_ = true;
  /// The digests of the ids so far, and how often each path has come again.
  std::unordered_set<std::uint64_t> ids_;
  std::unordered_map<std::uint64_t, std::size_t> repeats_;
  bool told_of_ids_ = false;
};

}  // namespace foveal::cli
