#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"
#include "vision/decode_math.h"
#include "vision/fields.h"

namespace foveal::vision {

/// The Detect operator: a head in, an image's best boxes in its own pixels out (see Detection).
/// The thresholds and the number of boxes wanted come from the image table.
struct Detect {
  /// The node's inputs.
  enum Input : std::uint8_t { kTable, kCanvas, kBoxes, kScores, kObjectness, kClassIds, kAngle };

  /// Four columns.
  Field boxes;
  /// `classes` columns.
  Field scores;
  /// Optional.
  Field objectness;
  /// Optional, for a head with one score a row that names its class itself.
  Field class_ids;
  /// Optional, in radians. Suppression then compares rotated boxes, as rotated_math.h says.
  Field angle;
  /// 0 takes every column from the first score on.
  int classes = 0;
  /// The tensors are [images, columns, rows].
  bool columns_first = false;
  Decoding rule;
  /// The classes to keep, in order, or empty for all. A row whose best class is another is dropped.
  std::vector<std::int64_t> wanted;
  /// The most detections that an image can get.
  int capacity = 300;
  /// An image's Detections are followed by their boxes once more, as a dense float [capacity, 4],
  /// for those who leave them on the device.
  bool dense_boxes = false;

  bool suppresses_rotated() const {
    return angle.tensor != kNoValue && rule.suppression != Suppression::none;
  }
  int output_rows() const { return capacity + (dense_boxes ? (capacity + 1) / 2 : 0); }

  /// Appends the node and returns its output.
  ValueId add_to(Graph& graph, ValueId table, ValueId canvas) const;
  static Detect from_node(const Node& node);
};

/// Calls `visit(name, member)` for each member of a Decoding.
template <class Rule, class Visit>
void for_each_member(Rule& rule, Visit visit) {
  visit("coding", rule.coding);
  visit("units", rule.units);
  visit("y_first", rule.y_first);
  visit("grid.first_stride", rule.grid.first_stride);
  visit("grid.levels", rule.grid.levels);
  visit("grid.anchors", rule.grid.anchors);
  visit("activation", rule.activation);
  visit("objectness_power", rule.objectness_power);
  visit("background", rule.background);
  visit("class_offset", rule.class_offset);
  visit("multi_label", rule.multi_label);
  visit("score_inclusive", rule.score_inclusive);
  visit("suppression", rule.suppression);
  visit("overlap_inclusive", rule.overlap_inclusive);
  visit("class_agnostic", rule.class_agnostic);
  visit("max_candidates", rule.max_candidates);
  visit("clip", rule.clip);
}

}  // namespace foveal::vision
