#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "engine/model.h"
#include "tasks/recipe.h"

/// In these, an empty `task` stands for any, and `imgsz` is PredictorOptions::imgsz.
namespace foveal {

/// The engine file's recipe, else the metadata's, else the one that is read from the model. Throws
/// InvalidInput, with the recipes that fit, if the outputs' meaning is not settled.
Recipe own_recipe(const Model& model, std::string_view task = {}, std::span<const int> imgsz = {});

/// The built-in recipe or file that `asked` names, with what it leaves out read from the model.
/// If `asked` is empty, the model's own. Errors name the file at fault.
Recipe choose_recipe(const Model& model, const std::string& asked, std::string_view task = {},
                     std::span<const int> imgsz = {});

/// The model's own recipe, or nothing if none clearly fits it.
std::optional<Recipe> recognize_recipe(const Model& model);

}  // namespace foveal
