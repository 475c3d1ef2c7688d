// Finds a recipe by its name or file, and resolves its `base`.
#include <algorithm>
#include <filesystem>
#include <optional>

#include "core/error.h"
#include "tasks/head.h"
#include "tasks/recipe_files.h"

namespace foveal {
namespace {

namespace fs = std::filesystem;

std::string name_of(const RecipeFile& file) { return fs::path(file.path).stem(); }

const RecipeFile* find_builtin(std::string_view name) {
  const std::span<const RecipeFile> files = recipe_files();
  const auto found =
      std::ranges::find_if(files, [&](const RecipeFile& file) { return name_of(file) == name; });
  return found == files.end() ? nullptr : &*found;
}

/// A recipe need not state its task if it has `conf` or `crop`, since each belongs to one.
std::string_view task_in(Settings& settings, std::string_view otherwise) {
  std::vector<std::string_view> tasks;
  for (const auto& entry : head_types()) tasks.push_back(entry.first);
  if (const auto index = settings.choice<std::size_t>("task", tasks)) return tasks[*index];
  return settings.has("crop") ? "embed" : settings.has("conf") ? "detect" : otherwise;
}

Recipe resolve(Settings settings, std::string_view wanted, std::string_view usual,
               const Recipe* start = nullptr) {
  const std::string_view task = task_of_recipe(settings, wanted);
  task_in(settings, wanted);  // Notes the key as a known one.
  if (usual.empty() && !task.empty()) usual = head_types().at(task).usual_recipe;
  const std::optional<std::string> base = settings.text("base");
  Recipe recipe = start != nullptr         ? *start
                  : base || !usual.empty() ? builtin_recipe(base ? *base : usual, task)
                                           : Recipe();
  if (!task.empty()) recipe.task = task;
  recipe.read(settings);
  for (const std::string& path : settings.paths()) recipe.origins.state(path);
  if (settings.has_text("output")) recipe.origins.state("output.name");
  return recipe;
}

}  // namespace

std::string_view task_of_recipe(Settings settings, std::string_view wanted) {
  const std::string_view task = task_in(settings, wanted);
  if (!wanted.empty() && task != wanted) fail("the recipe's task is {}; expected {}", task, wanted);
  return task;
}

std::vector<std::string> builtin_recipe_names(std::string_view task) {
  std::vector<std::string> names;
  for (const RecipeFile& file : recipe_files()) {
    Settings settings = Settings::parse(file.text);
    if (task.empty() || task_in(settings, "detect") == task) names.push_back(name_of(file));
  }
  std::ranges::sort(names);
  return names;
}

Recipe builtin_recipe(std::string_view name, std::string_view task) {
  const RecipeFile* file = find_builtin(name);
  Settings settings = Settings::parse(file != nullptr ? file->text : "");
  const std::string_view own = task_in(settings, "detect");
  if (file == nullptr || (!task.empty() && own != task)) {
    fail("no recipe{}{} is called {}; the built-in ones are {}",
         task.empty() ? "" : " for the task ", task, toml_string(name),
         fmt::join(builtin_recipe_names(task), ", "));
  }
  const std::optional<std::string> base = settings.text("base");
  Recipe recipe = base ? builtin_recipe(*base) : Recipe{.task = std::string(own)};
  recipe.read(settings);
  recipe.name = recipe.family = name;
  recipe.origins.clear();
  return recipe;
}

bool is_recipe_file(const std::string& name_or_path) {
  std::error_code ignored;
  return name_or_path.find_first_of("./") != std::string::npos ||
         (find_builtin(name_or_path) == nullptr && fs::exists(name_or_path, ignored));
}

Recipe parse_recipe(std::string_view toml, std::string_view task, std::string_view usual) {
  return resolve(Settings::parse(toml), task, usual);
}

Recipe load_recipe(const std::string& name_or_path, std::string_view task, std::string_view usual) {
  if (!is_recipe_file(name_or_path)) {
    Recipe recipe = builtin_recipe(name_or_path, task);
    recipe.given_as = name_or_path;
    return recipe;
  }
  return recipe_in_file(Settings::read(name_or_path), name_or_path, task, usual);
}

Recipe recipe_in_file(const Settings& settings, const std::string& path, std::string_view task,
                      std::string_view usual, const Recipe* base) {
  return with_context(path, [&] {
    Recipe recipe = resolve(settings, task, usual, base);
    recipe.given_as = path;
    if (settings.has("conf")) recipe.stated.conf = recipe.conf;
    if (settings.has("iou")) recipe.stated.iou = recipe.iou;
    if (settings.has("max_det")) recipe.stated.max_det = recipe.max_det;
    if (!settings.has("name")) recipe.name = fs::path(path).stem();
    return recipe;
  });
}

}  // namespace foveal
