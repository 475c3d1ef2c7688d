#pragma once

#include <span>
#include <vector>

#include "foveal/detector.h"
#include "graph/graph.h"
#include "tasks/faces/pack.h"

namespace foveal::faces {

/// A mask stage that finds masked and bare faces in the whole image. Thread-safe.
class MaskDetector {
 public:
  /// False for a classifier of crops.
  static bool fits(const StageSetup& setup, const Graph& graph);

  MaskDetector(const Engine& engine, StageSetup setup);

  /// The probability of a mask for each face of each image in turn. NaN for one that it missed.
  Tensor describe(std::span<const Image> images, std::span<const Result> faces) const;
  void warm_up() const { detector_.warm_up(); }

 private:
  float probability(const Box& face, const Detections& found) const;

  Predictor detector_;
  int mask_class_;
};

}  // namespace foveal::faces
