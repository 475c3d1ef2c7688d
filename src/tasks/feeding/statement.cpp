#include "tasks/feeding/statement.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "foveal/unstable/syntax.h"

namespace foveal {
namespace {

/// These make sense only with their source's own fit.
constexpr auto kPartsOfFit =
    std::to_array<const char*>({"fixed_fit", "minimal", "crop_mode", "crop_fraction", "crop_offset",
                                "unscale_by_axis", "shortest", "longest", "fill"});
constexpr auto kLevelKeys = std::to_array<const char*>({"scale", "mean", "std"});

bool states(const Recipe& recipe, const std::string& key) {
  return recipe.origins.is_stated("input." + key);
}

/// A mean or a deviation that the user gave counts in the units of their recipe's scale.
bool has_other_units(const Statement& statement, const Recipe& recipe) {
  const auto scale = statement.values.find("scale");
  return scale != statement.values.end() &&
         std::ranges::any_of(kLevelKeys, [&](const char* key) { return states(recipe, key); }) &&
         std::abs(parse_number<double>(scale->second) / recipe.input.scale - 1) > 1e-3;
}

}  // namespace

void Statement::put_levels(double scale, const std::vector<double>& mean,
                           const std::vector<double>& deviation) {
  put_text("colours", "rgb");
  put("scale", scale);
  put("mean", mean);
  put("std", deviation);
}

void apply_statement(Statement statement, Recipe& recipe) {
  const bool has_own_fit = states(recipe, "fit");
  if (!statement.fault.empty()) {
    if (has_own_fit) return;
    fail("{}: {}; mend the file, or give a recipe that sets input.fit and the rest of [input]",
         statement.source, statement.fault);
  }
  for (const auto& [key, what] : statement.refusals) {
    if (states(recipe, key)) continue;
    fail<Unsupported>(
        "{} asks for what foveal cannot do: {}; to feed the model in another way, give a recipe "
        "that sets input.{}",
        statement.source, what, key);
  }
  if (has_own_fit) {
    for (const char* key : kPartsOfFit) statement.values.erase(key);
  }
  if (has_other_units(statement, recipe)) {
    for (const char* key : kLevelKeys) statement.values.erase(key);
  }
  if (const vision::Size size = statement.size; size.width > 0) {
    statement.put("size", std::array{size.height, size.width});
  }

  TomlWriter toml;
  for (const auto& [key, value] : statement.values) {
    if (recipe.origins.learn("input." + key, statement.is_assumed ? "" : statement.source)) {
      toml.put(key, value);
    }
  }
  with_context(statement.source, [&] {
    Settings settings = Settings::parse(toml.text);
    recipe.input.read(settings);
  });
  if (statement.boxes_span_padding && !has_own_fit &&
      recipe.rule.units == vision::BoxUnits::image &&
      recipe.origins.learn("output.units", statement.source)) {
    recipe.rule.units = vision::BoxUnits::canvas;
  }
}

}  // namespace foveal
