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

struct BoundHead {
  /// Its fields hold the indices of outputs where ValueIds belong.
  vision::Detect op;
  /// The columns of scores, background included. 0 if the head gives class ids.
  int classes = 0;
  /// Rows of different images could not be told apart.
  bool one_image_only = false;

  /// Makes Detect's result the graph's only output.
  void append_to(Graph& graph, ValueId table, ValueId canvas) const;
};

/// Throws InvalidInput if the outputs do not fit the recipe.
BoundHead bind_head(const Graph& graph, const Head& head, const Recipe& recipe);

}  // namespace foveal
