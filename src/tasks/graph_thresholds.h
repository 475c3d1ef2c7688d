#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "graph/graph.h"
#include "tasks/recipe.h"

/// The thresholds that an export bakes into a detector's graph: those of its final NMS, and of the
/// comparison that drops low scores before that. `scores` is the index of the output that has them.
namespace foveal {

struct GraphThresholds {
  bool has_nms = false;
  /// The highest score threshold that can be lowered.
  std::optional<float> conf;
  /// An NMS has one that cannot, since it is computed or inside a subgraph.
  bool has_hidden_conf = false;
  /// There is an NMS, and the overlap of each can be changed.
  bool sets_iou = false;
  /// A limit of the NMS on the boxes of one class or more.
  std::optional<std::int64_t> most_boxes;
};

GraphThresholds find_graph_thresholds(const Graph& graph, std::size_t scores);

/// Gives what an export with these thresholds would. A score threshold is only ever lowered.
void set_graph_thresholds(Graph& graph, std::size_t scores, const Thresholds& wanted);

}  // namespace foveal
