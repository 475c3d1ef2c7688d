#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace foveal {

/// How a node's inputs run along one axis of its outputs.
struct FreeAxis {
  /// For an input that every position along the axis reads whole.
  static constexpr int kShared = -1;
  /// For each input, its axis, or kShared.
  std::vector<int> inputs;
  /// An input with a size of 1 on its axis is repeated along it.
  bool broadcasts = false;
};

/// Whether the node computes each position along `axis` of its outputs from that position of its
/// inputs alone, and the same way for all, given that their sizes there are equal. Nothing if it
/// does not, or if that is not known. The graph is static.
std::optional<FreeAxis> free_axis(const Graph& graph, const Node& node, int axis);

}  // namespace foveal
