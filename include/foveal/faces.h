#pragma once

#include <array>
#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "foveal/image.h"
#include "foveal/options.h"
#include "foveal/result.h"
#include "foveal/stream.h"

#pragma GCC visibility push(default)

namespace foveal {

/// What is unset comes from the pack. The stages are "detection", "landmarks", "quality",
/// "recognition", "attributes" and "mask".
struct FaceOptions {
  /// Chooses among the folders <pack>/<stage>/<variant>.
  std::string variant{};
  /// By stage: a built-in recipe's name or a TOML file.
  std::map<std::string, std::string> recipes{};
  /// By stage: the most images or faces in one pass.
  std::map<std::string, int> max_batch_sizes{};
  std::optional<float> conf{};
  std::optional<float> iou{};
  /// The most faces in one image. Default: 1000.
  std::optional<int> max_det{};
};

/// Positions are x, y in image pixels. What a stage gives is empty if the pack lacks that stage.
struct Face {
  /// It may reach past the image.
  Box box;
  float score = 0;
  /// From the detector: eyes, nose and mouth corners, with the image's left first.
  std::vector<std::array<float, 2>> points;

  std::vector<std::array<float, 2>> landmarks;
  std::optional<float> quality;
  /// Of length 1, to compare by cosine.
  std::vector<float> vector;
  std::map<std::string, float> attributes;
  /// The probability of a mask. Also empty if the stage is a detector that missed this face.
  std::optional<float> mask;
};

/// From a result of FacePipeline::predict().
std::vector<Face> to_faces(const Result& result);

/// Finds faces and describes each. Copies share the models, and any number of threads may call it
/// at once.
class FacePipeline {
 public:
  /// `pack` is a folder of models, or its TOML file.
  explicit FacePipeline(const std::filesystem::path& pack, const FaceOptions& face_options = {},
                        const Options& options = {});

  /// Each image's faces, best score first.
  std::vector<std::vector<Face>> operator()(std::span<const Image> images) const;
  std::vector<Face> operator()(const Image& image) const;
  /// The same with a row for each face, and the columns of schema() that the pack's stages give.
  std::vector<Result> predict(std::span<const Image> images) const;
  /// Every column that a pack can give.
  static const Schema& schema();

  /// The stages that the pack has.
  const std::vector<std::string>& stages() const;
  Device device() const;
  /// The most images that one pass of the detection stage takes.
  std::size_t max_batch() const;

  /// Builds and runs every stage's batch sizes, so that no later call has to.
  void warm_up() const;

  /// Not part of the stable interface.
  struct [[gnu::visibility("hidden")]] State;
  const std::shared_ptr<State>& state() const { return state_; }

 private:
  std::shared_ptr<State> state_;
};

/// Finds the faces in each frame of `inputs`, which are as for a Detector.
ResultStream<std::vector<Face>> stream(const FacePipeline& faces, std::vector<std::string> inputs,
                                       const StreamOptions& options = {});

}  // namespace foveal

#pragma GCC visibility pop
