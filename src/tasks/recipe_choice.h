#pragma once

#include <optional>

#include "engine/model.h"
#include "tasks/head.h"
#include "tasks/recipe.h"

namespace foveal {

/// The recipe in the metadata, or else the built-in one that the metadata, the shapes and the end
/// of the graph point to. Throws InvalidInput, with the candidates, if that is not exactly one.
Recipe choose_recipe(const Graph& graph, const Head& head);

/// The same, but nothing for a model that is not clearly a detector.
std::optional<Recipe> recognize_recipe(const Model& model);

}  // namespace foveal
