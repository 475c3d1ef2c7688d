#pragma once

#include <vector>

#include "graph/interpolation.h"

namespace foveal::cuda {

/// Empty unless it is a valid Resize or Upsample of static values.
std::vector<interpolation::Mapping> mappings_of(const Graph& graph, const Node& node);

/// Is it a Resize or Upsample, of static values, that repeats each element a whole number of times?
bool only_repeats(const Graph& graph, const Node& node);

}  // namespace foveal::cuda
