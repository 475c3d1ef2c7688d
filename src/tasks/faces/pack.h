#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "foveal/faces.h"
#include "foveal/unstable/tasks.h"
#include "tasks/recipe.h"

namespace foveal::faces {

enum class Stage : std::uint8_t { detection, landmarks, quality, recognition, attributes, mask };

constexpr auto kStageNames = unstable::kFaceStages;

constexpr std::string_view name_of(Stage stage) {
  return kStageNames[static_cast<std::size_t>(stage)];
}

struct StageSetup {
  std::string model;
  /// A built-in recipe's name, a file, or empty for the stage's default.
  std::string recipe;
  /// The rest of the stage's table, which goes over the recipe.
  Settings overrides;
  /// The pack's file or folder, for messages.
  std::string origin;
  /// With max_batch set.
  Options options;

  /// With the overrides. `usual` is the built-in recipe that serves if no other is named.
  Recipe load(std::string_view usual, std::string_view task) const;
};

/// The stages of the pack at `path`, detection among them, with the options applied.
std::map<Stage, StageSetup> read_pack(const std::filesystem::path& path,
                                      const FaceOptions& face_options, const Options& options);

}  // namespace foveal::faces
