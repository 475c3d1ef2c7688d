#pragma once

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

/// Without `recipe`: the one in `detector_options`, else the engine file's, else a built-in one.
std::shared_ptr<Detector::State> make_detector_state(const Engine& engine,
                                                     std::optional<Recipe> recipe,
                                                     const DetectorOptions& detector_options);

/// The most images that one pass takes.
inline std::size_t batch_size(const Detector& detector) {
  return static_cast<std::size_t>(detector.state()->network.largest_batch());
}

}  // namespace foveal
