#pragma once

#include <cstdint>

#include "graph/graph.h"
#include "vision/decode_math.h"

namespace foveal::vision {

/// Where a head keeps one thing. Several fields may lie in one tensor.
struct Field {
  ValueId tensor = kNoValue;
  int column = 0;
};

/// The Detect operator: a head in, an image's best boxes in its own pixels out (see Detection).
/// The thresholds and the number of boxes wanted come from the image table.
///
/// Every tensor is read in place as [images, rows, columns]. The batch axis may be missing if there
/// is one image, the last axis if there is one column, and the rows may span several axes.
struct Detect {
  /// The node's inputs.
  enum Input : std::uint8_t { kTable, kCanvas, kBoxes, kScores, kObjectness, kClassIds };

  /// Four columns.
  Field boxes;
  /// `classes` columns.
  Field scores;
  /// Optional.
  Field objectness;
  /// Optional, for a head with one score a row that names its class itself.
  Field class_ids;
  /// 0 takes every column from the first score on.
  int classes = 0;
  /// The tensors are [images, columns, rows].
  bool columns_first = false;
  Decoding rule;
  /// The most detections that an image can get.
  int capacity = 300;
  /// An image's Detections are followed by their boxes once more, as a dense float [capacity, 4],
  /// for those who leave them on the device.
  bool dense_boxes = false;

  int output_rows() const { return capacity + (dense_boxes ? (capacity + 1) / 2 : 0); }

  /// Appends the node and returns its output.
  ValueId add_to(Graph& graph, ValueId table, ValueId canvas) const;
  static Detect from_node(const Node& node);

  /// The rows that an image has in a head whose boxes are in a tensor of this shape.
  std::int64_t rows_in(const Shape& box_shape, std::int64_t images) const;
};

/// Calls `visit(name, member)` for each member of a Decoding.
template <class Rule, class Visit>
void for_each_member(Rule& rule, Visit visit) {
  visit("coding", rule.coding);
  visit("units", rule.units);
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
