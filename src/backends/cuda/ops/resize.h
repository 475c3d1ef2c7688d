#pragma once

#include "graph/graph.h"

namespace foveal::cuda {

/// Is it a Resize or Upsample, of static values, that repeats each element a whole number of times?
bool only_repeats(const Graph& graph, const Node& node);

}  // namespace foveal::cuda
