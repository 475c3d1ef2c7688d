#pragma once

#include <optional>
#include <span>
#include <vector>

#include "foveal/detector.h"
#include "foveal/faces.h"
#include "graph/graph.h"
#include "tasks/faces/pack.h"

namespace foveal::faces {

/// A mask stage that finds masked and bare faces in the whole image. Thread-safe.
class MaskDetector {
 public:
  /// False for a classifier of crops.
  static bool fits(const StageSetup& setup, const Graph& graph);

  explicit MaskDetector(StageSetup setup);

  /// Sets the mask of the faces in each image.
  void describe(std::span<const Image> images, std::span<std::vector<Face>* const> faces) const;
  void warm_up() const { detector_.warm_up(); }

 private:
  std::optional<float> probability(const Box& face, const Detections& found) const;

  Detector detector_;
  int mask_class_;
};

}  // namespace foveal::faces
