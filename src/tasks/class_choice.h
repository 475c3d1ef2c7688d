#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "foveal/predictor.h"

namespace foveal {

/// The ids of the classes that a caller names, rising and each once. `count` is how many classes
/// the model has, or 0 if only `labels` may say. Throws InvalidInput for one that it lacks.
std::vector<std::int64_t> choose_classes(std::span<const ClassChoice> choices,
                                         const std::vector<std::string>& labels, int count);

}  // namespace foveal
