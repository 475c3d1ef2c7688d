#pragma once

#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "foveal/detector.h"
#include "tasks/image_network.h"
#include "tasks/recipe.h"

namespace foveal {

struct Detector::State {
  Engine engine;
  /// With the caller's thresholds, and the labels in use.
  Recipe recipe;
  /// Ends in Detect, with dense boxes.
  ImageNetwork network;
  int capacity = 0;
};

/// Throws InvalidInput for one that is out of range.
void check_thresholds(const Thresholds& given, int most_detections);

/// The recipe is the one in `options`, else the engine file's, else a built-in one.
/// `usual_max_det` replaces its max_det.
std::shared_ptr<Detector::State> make_detector_state(const Engine& engine,
                                                     const DetectorOptions& options,
                                                     std::optional<int> usual_max_det = {});

/// `row`, whose whole picture is placed on `canvas`, with the recipe's thresholds.
vision::ImageRow detection_row(vision::ImageRow row, const ImageNetwork& network,
                               vision::Size canvas, const Recipe& recipe);

/// One image's rows of Detect or FindPoints, from a tensor on the host.
template <class Row>
std::vector<Row> rows_in_use(const Tensor& table) {
  Row first{};
  std::memcpy(&first, table.data(), sizeof first);
  std::vector<Row> rows(first.count);
  if (!rows.empty()) std::memcpy(rows.data(), table.data(), rows.size() * sizeof first);
  return rows;
}

/// The most images that one pass takes.
inline std::size_t batch_size(const Detector& detector) {
  return static_cast<std::size_t>(detector.state()->network.largest_batch());
}

}  // namespace foveal
