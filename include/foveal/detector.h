#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "foveal/predictor.h"

#pragma GCC visibility push(default)

namespace foveal {

using DetectorOptions = PredictorOptions;

/// What one image holds, best score first.
struct Detections {
  std::vector<Box> boxes;
  std::vector<float> scores;
  std::vector<int> classes;

  std::size_t size() const { return boxes.size(); }
};

/// Copies the columns "boxes", "scores" and "classes".
Detections to_detections(const Result& result);

/// What one image holds, with its pixels and boxes left on the detector's device.
struct DeviceDetections {
  Image image;
  /// float32 [n,4].
  Tensor boxes;
  /// The same boxes on the host, with their scores and classes.
  Detections detections;
  /// The same again, with any other columns that the model gives.
  Result result;
};

/// A Predictor whose task is "detect". Copies share the model, and any number of threads may call
/// it at once.
class Detector {
 public:
  explicit Detector(const std::string& model, const DetectorOptions& detector_options = {},
                    const Options& options = {});

  /// A result for each image, in order. `thresholds` hold for this call alone.
  std::vector<Detections> operator()(std::span<const Image> images,
                                     const Thresholds& thresholds = {}) const;
  Detections operator()(const Image& image, const Thresholds& thresholds = {}) const;
  /// For a next stage on the same device, such as an Embedder: the image goes up only once.
  DeviceDetections detect_on_device(const Image& image) const;

  /// Class names by id. Empty if neither the model, the recipe nor the options name them.
  const std::vector<std::string>& labels() const { return predictor_.schema().labels; }
  /// The name of the recipe in use.
  const std::string& recipe() const { return predictor_.recipe(); }
  const Engine& engine() const { return predictor_.engine(); }
  /// Its results also have what else the model gives, such as masks or keypoints.
  const Predictor& predictor() const { return predictor_; }

  /// Builds and runs every batch size up to the largest, so that no later call has to.
  void warm_up() const { predictor_.warm_up(); }

 private:
  Predictor predictor_;
};

}  // namespace foveal

#pragma GCC visibility pop
