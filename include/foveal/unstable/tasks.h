#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "foveal/engine.h"
#include "foveal/faces.h"

#pragma GCC visibility push(default)

/// What foveal's own fronts need of the tasks. It may change in any release.
namespace foveal::unstable {

constexpr std::array<std::string_view, 6> kFaceStages{"detection",   "landmarks",  "quality",
                                                      "recognition", "attributes", "mask"};

struct FaceStage {
  std::string name;
  Engine engine;
  /// What the engine was opened with.
  Options options;
  /// As given: a built-in recipe's name, a file, or empty for the stage's default.
  std::string recipe;
  bool recipe_is_file = false;
  /// The pack's TOML file or, if it has none, its folder.
  std::string origin;
};

/// In the order of FacePipeline::stages().
const std::vector<FaceStage>& stages_of(const FacePipeline& faces);
const FaceOptions& options_of(const FacePipeline& faces);

}  // namespace foveal::unstable

#pragma GCC visibility pop
