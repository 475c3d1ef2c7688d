#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "foveal/thresholds.h"
#include "tasks/origins.h"
#include "tasks/preprocessing.h"
#include "tasks/settings.h"
#include "vision/crop_math.h"
#include "vision/decode_math.h"
#include "vision/instance_math.h"

namespace foveal {

constexpr int kMostDetections = 100'000;

/// In the order of vision::Activation.
constexpr std::array<std::string_view, 3> kActivations{"none", "sigmoid", "softmax"};

/// What a run of an output's columns holds.
enum class Packed : std::uint8_t {
  box,  ///< Four columns.
  objectness,
  scores,  ///< A column for each class.
  score,
  class_id,
  skip,
};

enum class HeadLayout : std::uint8_t {
  automatic,
  rows_first,
  columns_first,
  per_level,  ///< Each level of the grid has outputs of its own, rows first. YuNet and SCRFD.
};

/// Where a model's outputs keep boxes and scores.
struct HeadSpec {
  /// What the one output holds, in order. Empty if boxes and scores are outputs of their own.
  std::vector<Packed> columns;
  HeadLayout layout = HeadLayout::automatic;
  /// 0: all the columns that are left.
  int class_count = 0;
  /// The last column of the scores is the background.
  bool background_last = false;
  /// Outputs by name. Those left empty are told by their shapes. For `per_level`, "{stride}" in a
  /// name stands for each level's stride.
  std::string boxes;
  std::string scores;
  std::string classes;
  std::string objectness;
  /// Only for `per_level`.
  std::string points;
};

/// What a landmark's numbers count in.
enum class PointUnits : std::uint8_t {
  fraction,  ///< 0 to 1 across the crop.
  centred,   ///< -1 to 1.
  pixels,    ///< Pixels of the network's input.
};

/// How tokens or a feature map become one vector.
enum class Pooling : std::uint8_t {
  class_token,  ///< The first token.
  mean,         ///< Of the patches, without any class or register tokens.
  max,
};

/// The part of a picture that a box stands for, and what the network's output for it means.
struct CropSpec {
  vision::CropShape shape = vision::CropShape::box;
  float margin = 1;
  /// For landmarks. Unset: fractions.
  std::optional<PointUnits> units;
  std::optional<int> mask_class;
  /// Unset: as the model's library does, if the output is not a vector already.
  std::optional<Pooling> pooling;
};

/// Where some columns of each box's row are.
struct ExtraColumns {
  /// Empty: the output that has the boxes.
  std::string output;
  /// The first of them. Unset: they are the output's last.
  std::optional<int> column;
};

/// What a detector gives beside its boxes. What is unset may be read from the model.
struct ExtrasSpec {
  std::optional<vision::MaskKind> mask_kind;
  /// The output with the prototypes or the planes. Empty: the only one that can be.
  std::string masks;
  std::optional<float> mask_threshold;
  ExtraColumns coefficients;

  /// The points, and the numbers of each. Zeros for none.
  std::optional<std::array<int, 2>> keypoint_shape;
  ExtraColumns keypoints;
  vision::Activation keypoint_activation = vision::Activation::none;

  std::optional<bool> rotated;
  ExtraColumns angle;
};

/// How a model's output becomes a map of the picture.
struct MapSpec {
  /// Unset: as in the model's input.
  std::optional<bool> channels_last;
  vision::Sampling sampling = vision::Sampling::bilinear;
  /// For `semantic`: class ids, not scores. Unset: if they are integers.
  std::optional<bool> holds_classes;
  /// For one score alone. Unset: 0.5 for a probability, else 0.
  std::optional<float> threshold;
};

/// Everything between a network and its user, as data. docs/detection.md and docs/reid.md have the
/// keys.
struct Recipe {
  /// That of a HeadType.
  std::string task = "detect";
  std::string name;
  /// The built-in recipe that this one is, or changes. Empty if there is none.
  std::string family;
  Preprocessing input;
  /// The classes' names, or a name for each of a crop's attributes.
  std::vector<std::string> labels;
  /// The name or file that load_recipe() was given.
  std::string given_as;
  /// Then the labels that the engine file carries fit it already.
  bool is_from_engine_file = false;
  Origins origins;

  // For a task that reads one output.
  /// Empty takes the only one, or the only one of rank 2.
  std::string output;
  /// What makes a classifier's numbers probabilities. Unset: from the end of its graph.
  std::optional<vision::Activation> activation;

  // For `detect`.
  HeadSpec head;
  ExtrasSpec extras;
  /// For `per_level`, a grid with no levels or no anchors gets them from the model's outputs.
  vision::Decoding rule;
  float conf = 0.25F;
  float iou = 0.45F;
  int max_det = 300;
  /// What the user's own file says, if load_recipe() read one, and then the caller's options.
  Thresholds stated;
  /// What replaces the thresholds inside the graph, so that an engine file keeps the choice.
  Thresholds in_graph;

  // For `embed`.
  CropSpec crop;

  // For `semantic` and `dense`.
  MapSpec map;

  /// Takes the keys of its task from `settings`, and keeps its own values for those left out.
  /// Refuses any other key that nobody has taken. `task` and `base` are the loader's to take.
  void read(Settings& settings);
  /// Text that parse_recipe() turns into this again, whatever becomes of the built-in recipes.
  std::string to_toml() const;
  /// For HeadType::read_keys. Takes `labels`, [input] and the output's name, and returns the rest
  /// of [output].
  Settings read_shared_keys(Settings& settings, std::string& output_name);
  /// For HeadType::write_keys. Writes `labels` and [input], and opens [output].
  void write_shared_keys(TomlWriter& toml) const;
  /// Warns of the keys that only one face stage reads, unless that is `reader`.
  void warn_of_stage_keys(std::string_view reader) const;
};

std::vector<std::string> builtin_recipe_names(std::string_view task);

/// It has a dot or a slash, or else it exists and is not a built-in recipe's name.
bool is_recipe_file(const std::string& name_or_path);

// These refuse a recipe for another task than `task`, unless that is empty.

/// Throws InvalidInput, with the names that there are.
Recipe builtin_recipe(std::string_view name, std::string_view task = {});
/// A recipe with no `base` changes the built-in one called `usual`, or else its task's usual one.
Recipe parse_recipe(std::string_view toml, std::string_view task = {}, std::string_view usual = {});
/// The same for a built-in recipe's name or a file.
Recipe load_recipe(const std::string& name_or_path, std::string_view task = {},
                   std::string_view usual = {});
/// The same for a file that has been read. With `base`, it changes that recipe.
Recipe recipe_in_file(const Settings& settings, const std::string& path, std::string_view task = {},
                      std::string_view usual = {}, const Recipe* base = nullptr);
/// The task that a recipe states or implies, else `wanted`.
std::string_view task_of_recipe(Settings settings, std::string_view wanted);

}  // namespace foveal
