#pragma once

#include <string>
#include <vector>

#include "engine/model.h"
#include "formats/labels.h"
#include "tasks/recipe.h"

namespace foveal {

/// A name for each class that the model reports, or none at all. They are from `given`, else
/// the recipe, the engine file, the metadata or config.json. A class that a table leaves out is
/// named by its number. Throws InvalidInput if the names cannot be the model's.
/// `classes` is Head::classes.
std::vector<std::string> choose_labels(const Model& model, int classes, const Recipe& recipe,
                                       Labels given);

}  // namespace foveal
