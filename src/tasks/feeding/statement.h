#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "formats/json.h"
#include "tasks/image_input.h"
#include "tasks/recipe.h"

namespace foveal {

struct ConfigFiles;

/// What one source says of a model's preprocessing, in the keys of a recipe's [input].
struct Statement {
  /// Such as "config.json".
  std::string source;
  /// The source only shows the family, and these are that family's usual values.
  bool is_assumed = false;
  /// As TOML spells them.
  std::map<std::string, std::string> values;
  /// The network's input, if it has one size.
  vision::Size size{};
  /// What foveal cannot do, by the key that a user can state in its place.
  std::map<std::string, std::string> refusals;
  /// Why the source cannot be read. A recipe that states the fit does without it.
  std::string fault;
  /// Boxes are fractions of the padded input.
  bool boxes_span_padding = false;

  template <class T>
  void put(const std::string& key, const T& value) {
    values[key] = fmt::format("{}", value);
  }
  void put_text(const std::string& key, std::string_view value) { put(key, toml_string(value)); }
  /// For RGB: value = (pixel x scale - mean) / deviation.
  void put_levels(double scale, const std::vector<double>& mean,
                  const std::vector<double>& deviation);
};

/// Sets the keys that the recipe has not stated.
void apply_statement(Statement statement, Recipe& recipe);

// Each of these gives nothing if its source is not there.

/// Ultralytics' or RF-DETR's.
std::optional<Statement> from_metadata(const Graph& graph, const Recipe& recipe);
/// For an export by Ultralytics that has lost its metadata.
std::optional<Statement> from_export_names(const Graph& graph, const ImageInput& input,
                                           const Recipe& recipe);
std::optional<Statement> from_timm(const Json& config);
std::optional<Statement> from_transformers(const ConfigFiles& files, const Graph& graph);

}  // namespace foveal
