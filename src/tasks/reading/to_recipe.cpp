#include "tasks/reading/to_recipe.h"

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "core/error.h"

namespace foveal::reading {
namespace {

/// Keys that say where things are among the columns. They are void if the user states those.
constexpr std::array<std::string_view, 14> kPlaceKeys{
    "class_count",      "mask_kind",  "masks",        "mask_threshold",      "keypoint_shape",
    "keypoints_column", "rotated",    "angle_column", "keypoint_activation", "scores",
    "classes",          "objectness", "angle",        "coefficients"};

std::string_view choices_for(std::string_view key) {
  static const std::map<std::string_view, std::string_view> choices{
      {"activation", R"("none", "sigmoid" or "softmax")"},
      {"background", R"("none", "first" or "last")"},
      {"class_count", "the number of classes, to pass over the rest"},
      {"coding", R"("corners", "centre" or "corner_size")"},
      {"columns", R"(a list such as ["box", "objectness", "scores"])"},
      {"order", R"("xy" or "yx")"},
      {"rotated", "false, to take them as upright"},
      {"units", R"("pixels" or "canvas")"}};
  return choices.at(key);
}

/// Sets the facts that pass `wanted`, unless the user stated them.
template <class Wanted>
void apply_facts(const Reading& reading, Recipe& recipe, Wanted wanted) {
  TomlWriter toml{"[output]\n"};
  for (const auto& [key, fact] : reading.facts) {
    if (wanted(key) && recipe.origins.learn("output." + key, fact.source))
      toml.put(key, fact.value);
  }
  Settings settings = Settings::parse(toml.text);
  recipe.read(settings);
}

bool is_place_key(std::string_view key) { return std::ranges::count(kPlaceKeys, key) > 0; }

/// Whether the two take the same things from the same columns, where neither skips one.
bool have_alike_columns(const HeadSpec& given, const HeadSpec& read) {
  const auto is_score = [](Packed part) { return part == Packed::score || part == Packed::scores; };
  for (std::size_t i = 0; i < std::min(given.columns.size(), read.columns.size()); ++i) {
    const Packed a = given.columns[i];
    const Packed b = read.columns[i];
    if (a != b && a != Packed::skip && b != Packed::skip && !(is_score(a) && is_score(b)))
      return false;
  }
  const auto has_ids = [](const HeadSpec& head) {
    return std::ranges::count(head.columns, Packed::class_id) > 0;
  };
  if (has_ids(given) == has_ids(read)) return true;
  return has_ids(given) ? read.class_count <= 1 : given.columns.back() != Packed::scores;
}

/// The keys on which the recipes disagree.
std::vector<std::string> conflicts(const Recipe& given, const Recipe& read) {
  const vision::Decoding& a = given.rule;
  const vision::Decoding& b = read.rule;
  std::vector<std::string> keys;
  if (a.coding != b.coding) keys.emplace_back("coding");
  if (a.y_first != b.y_first) keys.emplace_back("order");
  if ((a.units == vision::BoxUnits::pixels) != (b.units == vision::BoxUnits::pixels)) {
    keys.emplace_back("units");
  }
  if (a.activation != b.activation && b.activation == vision::Activation::none) {
    keys.emplace_back("activation");
  }
  return keys;
}

}  // namespace

void require_settled(const Reading& reading, std::span<const std::string> stated) {
  if (reading.recipe.empty()) fail("{}", reading.refusal);
  const bool has_columns = std::ranges::count(stated, "output.columns") > 0;
  std::vector<std::string> doubts;
  for (const auto& [key, why] : reading.open) {
    if (std::ranges::count(stated, "output." + key) > 0 || (has_columns && is_place_key(key)))
      continue;
    doubts.push_back(fmt::format("{}, so set output.{} to {}", why, key, choices_for(key)));
  }
  if (doubts.empty()) return;
  fail(
      "its outputs' meaning is not settled: {}. Put that in a TOML file, and give it as the recipe "
      "(--recipe)",
      fmt::join(doubts, "; "));
}

Recipe to_recipe(const Reading& reading, std::span<const std::string> stated) {
  Recipe recipe = builtin_recipe(reading.recipe);
  recipe.origins.learn("task", reading.task_source);
  const bool has_columns = std::ranges::count(stated, "output.columns") > 0;
  apply_facts(reading, recipe,
              [&](std::string_view key) { return !has_columns || key != "class_count"; });
  return recipe;
}

void complete_recipe(Recipe& recipe, const Reading& reading, OnConflict on_conflict) {
  if (reading.recipe.empty()) return;
  const Recipe read = to_recipe(reading, {});
  if (read.task != recipe.task) return;
  const auto is_proved = [&](const std::string& key) {
    return read.origins.source_of("output." + key) == kGraph;
  };
  if (recipe.task != "detect") return apply_facts(reading, recipe, is_proved);
  // A layout that merely fits is no better than the user's.
  if (reading.task_source != kGraph || recipe.head.columns.empty() != read.head.columns.empty())
    return;

  const bool are_alike = have_alike_columns(recipe.head, read.head);
  if (!are_alike && (recipe.origins.is_stated("output.columns") || !is_proved("columns"))) return;
  std::vector<std::string> wrong =
      are_alike ? conflicts(recipe, read) : std::vector<std::string>{"columns"};
  std::erase_if(wrong, [&](const std::string& key) {
    const bool beats_default =
        on_conflict == OnConflict::correct && key != "activation" && reading.facts.contains(key);
    return !(is_proved(key) || beats_default) || recipe.origins.is_stated("output." + key);
  });
  // A rotated box is a centre and a size, even where an upright one would be corners.
  const bool is_rotated = wrong == std::vector<std::string>{"coding"} && is_proved("rotated");
  if (!wrong.empty() && on_conflict == OnConflict::refuse && !is_rotated) {
    fail(
        "recipe {} does not fit the outputs: the graph shows that output.{} = {}. Leave out the "
        "recipe or its base, or state that key in it",
        recipe.name, wrong[0], reading.facts.at(wrong[0]).value);
  }
  const bool names_outputs = !recipe.head.scores.empty() || !recipe.head.classes.empty();
  apply_facts(reading, recipe, [&](const std::string& key) {
    if (key == "layout") return recipe.head.layout == HeadLayout::automatic;
    if (key == "boxes") return recipe.head.boxes.empty();
    if (key == "scores" || key == "classes" || key == "objectness") return !names_outputs;
    if (key == "class_count") return recipe.head.columns == read.head.columns && !names_outputs;
    return is_place_key(key) || std::ranges::count(wrong, key) > 0;
  });
}

}  // namespace foveal::reading
