#pragma once

#include <span>

#include "engine/model.h"
#include "tasks/recipe.h"

/// How a model is fed, from what it and its files say. docs/preprocessing.md has the rules.
namespace foveal {

/// Corrects the recipe's [input] by the model's metadata, else by the files beside it, and then by
/// what the graph does to its input. Keys that the user stated stay, and Recipe::origins tells the
/// rest from those that are still assumed. It runs no model, and may be called again.
///
/// Throws Unsupported for a stated preprocessing that foveal cannot do.
void read_preprocessing(const Model& model, Recipe& recipe);

/// Puts PredictorOptions::imgsz in the recipe, or warns that the model has a size of its own.
void ask_for_size(const Model& model, Recipe& recipe, std::span<const int> imgsz);

}  // namespace foveal
