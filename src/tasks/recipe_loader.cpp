// Finds a recipe by its name or file, and resolves its `base`.
#include <algorithm>
#include <filesystem>
#include <optional>

#include "core/error.h"
#include "tasks/recipe.h"
#include "tasks/recipe_files.h"

namespace foveal {
namespace {

namespace fs = std::filesystem;

std::string_view name_of(Recipe::Task task) {
  return Recipe::kTaskNames.at(static_cast<std::size_t>(task));
}

std::string name_of(const RecipeFile& file) { return fs::path(file.path).stem(); }

const RecipeFile* find_builtin(std::string_view name) {
  const std::span<const RecipeFile> files = recipe_files();
  const auto found =
      std::ranges::find_if(files, [&](const RecipeFile& file) { return name_of(file) == name; });
  return found == files.end() ? nullptr : &*found;
}

/// A recipe need not state its task if it has `conf` or `crop`, since each belongs to one.
Recipe::Task task_in(Settings& settings, Recipe::Task usual) {
  const Recipe::Task implied = settings.has("crop")   ? Recipe::Task::embed
                               : settings.has("conf") ? Recipe::Task::detect
                                                      : usual;
  return settings.choice<Recipe::Task>("task", Recipe::kTaskNames).value_or(implied);
}

Recipe resolve(Settings settings, const Recipe& usual) {
  if (const Recipe::Task task = task_in(settings, usual.task); task != usual.task) {
    fail("the recipe's task is {}; expected {}", name_of(task), name_of(usual.task));
  }
  const std::optional<std::string> base = settings.text("base");
  Recipe recipe = base ? builtin_recipe(*base, usual.task) : usual;
  recipe.read(settings);
  return recipe;
}

}  // namespace

std::vector<std::string> builtin_recipe_names(Recipe::Task task) {
  std::vector<std::string> names;
  for (const RecipeFile& file : recipe_files()) {
    Settings settings = Settings::parse(file.text);
    if (task_in(settings, Recipe::Task::detect) == task) names.push_back(name_of(file));
  }
  std::ranges::sort(names);
  return names;
}

Recipe builtin_recipe(std::string_view name, Recipe::Task task) {
  const RecipeFile* file = find_builtin(name);
  Settings settings = Settings::parse(file != nullptr ? file->text : "");
  if (file == nullptr || task_in(settings, Recipe::Task::detect) != task) {
    fail("no recipe for the task {} is called {}; the built-in ones are {}", name_of(task),
         toml_string(name), fmt::join(builtin_recipe_names(task), ", "));
  }
  Recipe recipe = resolve(settings, {.task = task});
  recipe.name = name;
  return recipe;
}

bool is_recipe_file(const std::string& name_or_path) {
  std::error_code ignored;
  return name_or_path.find_first_of("./") != std::string::npos ||
         (find_builtin(name_or_path) == nullptr && fs::exists(name_or_path, ignored));
}

Recipe parse_recipe(std::string_view toml, const Recipe& usual) {
  return resolve(Settings::parse(toml), usual);
}

Recipe load_recipe(const std::string& name_or_path, const Recipe& usual) {
  if (name_or_path.empty()) return usual;
  if (!is_recipe_file(name_or_path)) return builtin_recipe(name_or_path, usual.task);
  const Settings settings = Settings::read(name_or_path);
  return with_context(name_or_path, [&] {
    Recipe recipe = resolve(settings, usual);
    const bool has_base = !usual.name.empty() || settings.has("base");
    if (!has_base && !(settings.has("input") && settings.has("output"))) {
      fail("a recipe needs a base, such as base = \"yolov8\", or both [input] and [output]");
    }
    if (settings.has("conf")) recipe.stated.conf = recipe.conf;
    if (settings.has("iou")) recipe.stated.iou = recipe.iou;
    if (settings.has("max_det")) recipe.stated.max_det = recipe.max_det;
    if (!settings.has("name")) recipe.name = fs::path(name_or_path).stem();
    return recipe;
  });
}

}  // namespace foveal
