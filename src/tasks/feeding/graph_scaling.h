#pragma once

#include "graph/graph.h"
#include "tasks/recipe.h"

/// Some graphs scale or normalize the picture themselves, ahead of their first layer.
namespace foveal {

/// The graph's own arithmetic expects pixels from 0 to 255.
bool takes_raw_pixels(const Graph& graph);

/// Takes out of the recipe what the graph does itself, unless the user stated the levels.
void follow_graph_scaling(const Graph& graph, Recipe& recipe);

}  // namespace foveal
