#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/model.h"
#include "tasks/recipe.h"

/// In these, an empty `task` stands for any.
namespace foveal {

/// The engine file's recipe, else the metadata's, else the task's usual one, else the built-in one
/// that a head recognizes. Throws InvalidInput, with the candidates, if that is not exactly one.
Recipe own_recipe(const Model& model, std::string_view task = {});

/// The built-in recipe or file that `asked` names or, if that is empty, the model's own. Errors
/// name the file at fault.
Recipe choose_recipe(const Model& model, const std::string& asked, std::string_view task = {});

/// The model's own recipe, or nothing if none clearly fits it.
std::optional<Recipe> recognize_recipe(const Model& model);

}  // namespace foveal
