#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "foveal/engine.h"
#include "foveal/image.h"
#include "foveal/options.h"
#include "foveal/result.h"
#include "foveal/thresholds.h"

#pragma GCC visibility push(default)

namespace foveal {

/// A class, by its id or its name.
using ClassChoice = std::variant<int, std::string>;

/// What is unset comes from the recipe. One that cannot take effect on the model gives a warning.
struct PredictorOptions {
  /// A built-in recipe's name or a TOML file. Empty chooses one from the model.
  std::string recipe{};
  std::optional<float> conf{};
  std::optional<float> iou{};
  std::optional<int> max_det{};
  /// Class names, which replace the model's own.
  std::vector<std::string> labels{};
  /// A file of them instead: a list, a table with ids, JSON or YAML.
  std::string labels_file{};
  /// The input's size, for a model that leaves it open: {N}, or {height, width}.
  std::vector<int> imgsz{};
  /// The only classes to report, such as {0, "car"}. Others are dropped before NMS and max_det.
  std::vector<ClassChoice> classes{};
};

/// Runs any model on images, as its recipe's task says. Copies share the model, and any number of
/// threads may call it at once.
class Predictor {
 public:
  explicit Predictor(const std::string& model, const PredictorOptions& predictor_options = {},
                     const Options& options = {});

  /// A result for each image, in order. `thresholds` hold for this call alone.
  std::vector<Result> operator()(std::span<const Image> images,
                                 const Thresholds& thresholds = {}) const;
  Result operator()(const Image& image, const Thresholds& thresholds = {}) const;
  /// For the task "embed": each image's result has a row for each of its boxes.
  std::vector<Result> operator()(std::span<const Image> images,
                                 std::span<const std::vector<Box>> boxes) const;

  /// The columns of every result, and the class names.
  const Schema& schema() const;
  /// The recipe's task, such as "detect".
  const std::string& task() const;
  /// The name of the recipe in use.
  const std::string& recipe() const;
  const Engine& engine() const;
  /// The most images or crops that one pass takes.
  std::size_t max_batch() const;

  /// Builds and runs every batch size up to the largest, so that no later call has to.
  void warm_up() const;

  /// Not part of the stable interface.
  struct [[gnu::visibility("hidden")]] State;
  explicit Predictor(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace foveal

#pragma GCC visibility pop
