#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tasks/head.h"
#include "vision/detect.h"

/// The three ways in which a detector's outputs hold its boxes. Each has a file, with a function
/// that binds a recipe to such a model.
namespace foveal {

/// Where the outputs keep one thing.
struct OutputPlace {
  /// Indices: none, one, or one for each level of the grid, by rising stride.
  std::vector<int> outputs;
  int column = 0;
  /// It is [images, columns, rows], in a layout whose rows come first.
  bool is_transposed = false;

  bool exists() const { return !outputs.empty(); }
};

struct BoxLayout {
  OutputPlace boxes, scores, objectness, class_ids, points;
  /// 0 takes every column from the first score on.
  int score_columns = 0;
  /// The outputs are [images, columns, rows].
  bool columns_first = false;
  vision::Decoding rule;
  /// The columns of scores, background included. 0 if the model gives class ids.
  int classes = 0;
  /// Rows of different images could not be told apart.
  bool one_image_only = false;

  /// One thing's tensor, with its levels joined or its axes swapped by a new node.
  static vision::Field field(Graph& graph, const OutputPlace& place);
  /// The operator that decodes the graph's outputs, after any nodes that this adds.
  vision::Detect to_op(Graph& graph) const;
};

/// Throws InvalidInput if the outputs do not fit the recipe.
BoxLayout bind_boxes(const ModelOutputs& outputs, const Recipe& recipe);

/// One output has everything, side by side: YOLO.
BoxLayout bind_packed(const ModelOutputs& outputs, const Recipe& recipe);
/// The YOLO grid that has so many rows, at `anchors` a cell, if one of the usual ones does.
std::optional<vision::Grid> usual_grid(std::int64_t rows, int anchors, vision::Size canvas);

/// Boxes, scores and any classes are outputs of their own: DETR, Faster R-CNN.
BoxLayout bind_separate(const ModelOutputs& outputs, const Recipe& recipe);

/// Each level of the grid has outputs of its own: YuNet, SCRFD.
BoxLayout bind_levels(const ModelOutputs& outputs, const Recipe& recipe);

}  // namespace foveal
