#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/preprocessing.h"
#include "tasks/settings.h"
#include "vision/decode_math.h"

namespace foveal {

constexpr int kMostDetections = 100'000;

/// What a run of a head's columns holds.
enum class Column : std::uint8_t {
  box,  ///< Four columns.
  objectness,
  scores,  ///< A column for each class.
  score,
  class_id,
  skip,
};

enum class HeadLayout : std::uint8_t { automatic, rows_first, columns_first };

/// Where a model's outputs keep boxes and scores.
struct HeadSpec {
  /// What the one output holds, in order. Empty if boxes and scores are outputs of their own.
  std::vector<Column> columns;
  HeadLayout layout = HeadLayout::automatic;
  /// 0: all the columns that are left.
  int class_count = 0;
  /// The last column of the scores is the background.
  bool background_last = false;
  /// Outputs by name. Those left empty are told by their shapes.
  std::string boxes;
  std::string scores;
  std::string classes;
};

/// Thresholds that somebody chose, as opposed to a recipe's defaults.
struct Thresholds {
  std::optional<float> conf;
  std::optional<float> iou;
  std::optional<int> max_det;
};

/// Everything between a detector's network and its user, as data. docs/detection.md has the keys.
struct Recipe {
  std::string name;
  Preprocessing input;
  HeadSpec head;
  vision::Decoding rule;
  float conf = 0.25F;
  float iou = 0.45F;
  int max_det = 300;
  std::vector<std::string> labels;
  /// What the user's own file says, if load_recipe() read one.
  Thresholds stated;
  /// What replaces the thresholds inside the graph, so that an engine file keeps the choice.
  Thresholds in_graph;

  /// Takes from `settings` the keys that it knows, `base` first, and keeps its own values for the
  /// rest. Its tables may hold no others.
  void read(Settings& settings);
  /// Text that parse_recipe() turns into this again, whatever becomes of the built-in recipes.
  std::string to_toml() const;
};

/// Refuses unknown keys.
Recipe parse_recipe(std::string_view toml);

std::vector<std::string_view> builtin_recipe_names();
/// Throws InvalidInput, with the names that there are.
Recipe builtin_recipe(std::string_view name);
/// A built-in recipe's name, or else a file's.
Recipe load_recipe(const std::string& name_or_path);

}  // namespace foveal
