#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/model.h"
#include "tasks/image_input.h"
#include "tasks/recipe.h"
#include "vision/detect.h"

namespace foveal {

/// A model's outputs for one picture.
struct Head {
  ImageInput input;
  vision::Size canvas{};
  /// Every shape is known but for what depends on the data, and a declared batch, which are -1.
  std::vector<Value> outputs;

  /// -1 for an empty name. Throws InvalidInput if no output has it.
  int index_of(const std::string& name) const;
  /// `"boxes" [1,100,4], "scores" [1,100]`, for messages.
  std::string text() const;
  /// How many rows of `count` each cell has, if that is a usual YOLO grid's times 1 or 3; else 0.
  int rows_a_cell(std::int64_t count) const;
};

Head head_of(const Model& model, const Preprocessing& preprocessing);

/// Outputs that hold a thing each, by index, or -1.
struct SeparateOutputs {
  int boxes = -1;
  int scores = -1;
  int classes = -1;
};

/// By the names in `spec`, and otherwise by shapes, types and what the outputs are called.
SeparateOutputs find_separate_outputs(const Head& head, const HeadSpec& spec);

/// Ultralytics' `task`, or "".
std::string task_of(const Graph& graph);

/// The indices of the outputs of a head whose layout is `per_level`, each list by rising stride.
struct LevelOutputs {
  std::vector<int> boxes, scores, objectness, points;
};

struct BoundHead {
  /// Its fields hold the indices of outputs where ValueIds belong.
  vision::Detect op;
  /// If there are any, they are joined, and take the place of the outputs in `op`.
  LevelOutputs levels;
  /// The columns of scores, background included. 0 if the head gives class ids.
  int classes = 0;
  /// Rows of different images could not be told apart.
  bool one_image_only = false;

  /// Makes Detect's result the graph's only output or, `with_points`, that of FindPoints.
  void append_to(Graph& graph, ValueId table, ValueId canvas, bool with_points = false) const;
};

/// The part of bind_head() for the layout `per_level`.
BoundHead bind_levels(const Head& head, const HeadSpec& spec, vision::Decoding rule);

/// Throws InvalidInput if the outputs do not fit the recipe.
BoundHead bind_head(const Graph& graph, const Head& head, const Recipe& recipe);

}  // namespace foveal
