#include "tasks/recipe_choice.h"

#include <algorithm>
#include <iterator>

#include "core/error.h"
#include "core/log.h"
#include "tasks/feeding/feeding.h"
#include "tasks/head.h"

namespace foveal {
namespace {

Recipe recipe_by_outputs(const ModelOutputs& outputs, std::string_view task) {
  RecipeNames names;
  std::string others;
  for (const auto& [name, type] : head_types()) {
    if (!task.empty() && name != task) continue;
    if (type.recognize != nullptr) {
      std::ranges::copy(type.recognize(outputs), std::back_inserter(names));
    } else {
      others += fmt::format("; to {}, give a recipe such as {}", name, type.usual_recipe);
    }
  }
  if (names.empty()) {
    fail(
        "the outputs {} are not those of any detector that has a built-in recipe; if this is one, "
        "describe it in a TOML file and give that as the recipe (--recipe){}",
        outputs.text(), others);
  }
  if (names.size() > 1) {
    fail("the outputs {} fit several recipes; name one (--recipe): {}", outputs.text(),
         fmt::join(names, ", "));
  }
  return builtin_recipe(names[0]);
}

}  // namespace

Recipe own_recipe(const Model& model, std::string_view task) {
  if (const std::string saved = model.recipe(); !saved.empty()) {
    Recipe recipe = with_context("its recipe", [&] { return parse_recipe(saved, task); });
    recipe.is_from_engine_file = true;
    return recipe;
  }
  const auto& metadata = model.graph().metadata;
  if (const auto own = metadata.find("foveal.recipe"); own != metadata.end()) {
    Recipe recipe =
        with_context("metadata \"foveal.recipe\"", [&] { return parse_recipe(own->second, task); });
    read_preprocessing(model, recipe);
    return recipe;
  }
  const std::string_view usual = task.empty() ? "" : head_types().at(task).usual_recipe;
  Recipe recipe = usual.empty() ? recipe_by_outputs(ModelOutputs(model, {.multiple = 32}), task)
                                : builtin_recipe(usual);
  read_preprocessing(model, recipe);
  return recipe;
}

Recipe choose_recipe(const Model& model, const std::string& asked, std::string_view task) {
  if (asked.empty()) return with_context(model.name(), [&] { return own_recipe(model, task); });
  Recipe recipe = load_recipe(asked, task);
  with_context(model.name(), [&] { read_preprocessing(model, recipe); });
  return recipe;
}

std::optional<Recipe> recognize_recipe(const Model& model) {
  try {
    Recipe recipe = own_recipe(model);
    if (!recipe.is_from_engine_file) bind_head(model, recipe);
    return recipe;
  } catch (const Error& error) {
    log(LogLevel::debug, "{} has no recipe of its own: {}", model.name(), error.what());
    return std::nullopt;
  }
}

}  // namespace foveal
