#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "graph/graph.h"
#include "tasks/recipe.h"

/// The thresholds that an export bakes into a detector's graph: those of its final NMS, and of the
/// comparison that drops low scores.
namespace foveal {

/// No exporter bakes a higher score threshold in unless it is told to.
constexpr float kHighestExportConf = 0.5F;

/// The graph's output that has the scores.
struct ScoreOutput {
  std::size_t index = 0;
  /// It has the boxes too, in other columns.
  bool is_packed = false;
};

struct GraphThresholds {
  bool has_nms = false;
  /// The highest score threshold that can be lowered.
  std::optional<float> conf;
  /// There may be one that cannot: it is computed, in a subgraph, or not surely a score's.
  bool has_hidden_conf = false;
  /// There is an NMS, and the overlap of each can be changed.
  bool sets_iou = false;
  /// A limit of the NMS on the boxes of one class or more.
  std::optional<std::int64_t> most_boxes;
};

GraphThresholds find_graph_thresholds(const Graph& graph, ScoreOutput scores);

/// Gives what an export with these thresholds would. A score threshold is only ever lowered.
void set_graph_thresholds(Graph& graph, ScoreOutput scores, const Thresholds& wanted);

}  // namespace foveal
