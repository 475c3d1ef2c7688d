#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "foveal/faces.h"
#include "tasks/crop_recipe.h"

namespace foveal::faces {

enum class Stage : std::uint8_t { detection, landmarks, quality, recognition, attributes, mask };

constexpr std::array<std::string_view, 6> kStageNames{"detection",   "landmarks",  "quality",
                                                      "recognition", "attributes", "mask"};

constexpr std::string_view name_of(Stage stage) {
  return kStageNames[static_cast<std::size_t>(stage)];
}

struct StageSetup {
  std::string model;
  /// A built-in recipe's name, a file, or empty for the stage's default.
  std::string recipe;
  /// The rest of the stage's table, which goes over the recipe.
  RecipeChoice::Layer overrides;
  /// With max_batch set.
  Options options;

  RecipeChoice recipe_choice() const;
};

/// The stages of the pack at `path`, detection among them, with the options applied.
std::map<Stage, StageSetup> read_pack(const std::filesystem::path& path,
                                      const FaceOptions& face_options, const Options& options);

}  // namespace foveal::faces
