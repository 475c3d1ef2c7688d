#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"
#include "vision/map_math.h"

namespace foveal::vision {

/// The ResizeMap operator: a grid over the canvas in, and a map of the picture's own size in each
/// image's payload out (see map_math.h). Its output, int32 [images], is 1 where that had room.
struct ResizeMap {
  /// The node's inputs. kBest is the ArgMax of several scores.
  enum Input : std::uint8_t { kTable, kCanvas, kGrid, kBest };

  MapRule rule;
  /// The classes to keep, in order. Empty keeps all.
  std::vector<std::int64_t> wanted;

  /// Appends the node and returns its output. `grid` is [images, channels, h, w], or
  /// [images, h, w] with one channel.
  ValueId add_to(Graph& graph, ValueId table, ValueId canvas, ValueId grid, int channels) const;
  static ResizeMap from_node(const Node& node);

  /// The grid's shape with its channel axis.
  static Shape grid_shape(Shape shape);
};

}  // namespace foveal::vision
