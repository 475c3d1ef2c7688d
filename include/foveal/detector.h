#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "foveal/engine.h"
#include "foveal/image.h"
#include "foveal/options.h"

namespace foveal {

/// What is unset comes from the recipe. One that cannot take effect on the model gives a warning.
struct DetectorOptions {
  /// A built-in recipe's name or a TOML file. Empty chooses one from the model.
  std::string recipe{};
  std::optional<float> conf{};
  std::optional<float> iou{};
  std::optional<int> max_det{};
  /// Class names, which replace the model's own.
  std::vector<std::string> labels{};
  /// A file of them instead: a list, a table with ids, JSON or YAML.
  std::string labels_file{};
};

/// What one image holds, best score first.
struct Detections {
  std::vector<Box> boxes;
  std::vector<float> scores;
  std::vector<int> classes;

  std::size_t size() const { return boxes.size(); }
};

/// What one image holds, with its pixels and boxes left on the detector's device.
struct DeviceDetections {
  Image image;
  /// float32 [n,4].
  Tensor boxes;
  /// The same boxes on the host, with their scores and classes.
  Detections detections;
};

/// Finds objects in images. Copies share the model, and any number of threads may call it at once.
class Detector {
 public:
  explicit Detector(const std::string& model, const DetectorOptions& detector_options = {},
                    const Options& options = {});

  /// A result for each image, in order.
  std::vector<Detections> operator()(std::span<const Image> images) const;
  Detections operator()(const Image& image) const;
  /// For a next stage on the same device, such as an Embedder: the image goes up only once.
  DeviceDetections detect_on_device(const Image& image) const;

  /// Class names by id. Empty if neither the model, the recipe nor the options name them.
  const std::vector<std::string>& labels() const;
  /// The name of the recipe in use.
  const std::string& recipe() const;
  const Engine& engine() const;

  /// Builds and runs every batch size up to the largest, so that no later call has to.
  void warm_up() const;

  /// Not part of the stable interface.
  struct State;
  explicit Detector(std::shared_ptr<State> state) : state_(std::move(state)) {}
  const std::shared_ptr<State>& state() const { return state_; }

 private:
  std::shared_ptr<State> state_;
};

}  // namespace foveal
