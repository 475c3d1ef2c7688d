#pragma once

#include <cstddef>

#include "graph/graph.h"
#include "kernels/decode_math.h"

namespace foveal::kernels {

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

  /// Appends the node and returns its output.
  ValueId add_to(Graph& graph, ValueId table, ValueId canvas) const;
  static Detect from_node(const Node& node);
};

}  // namespace foveal::kernels
