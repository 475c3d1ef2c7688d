// Detectors with one output, whose columns hold a box and its scores.
#include <algorithm>
#include <array>

#include "core/error.h"
#include "tasks/heads/box_extras.h"
#include "tasks/metadata.h"

namespace foveal {
namespace {

bool is_columns_first(const ModelOutputs& outputs, const HeadSpec& spec, const Shape& shape) {
  if (spec.layout != HeadLayout::automatic) return spec.layout == HeadLayout::columns_first;
  if (shape.size() != 3) return shape.size() > 3;
  if (shape[1] < 0) return false;
  const auto is_on_grid = [&](std::int64_t rows) {
    return usual_grid(rows, 1, outputs.canvas) || usual_grid(rows, 3, outputs.canvas);
  };
  const bool first_on_grid = is_on_grid(shape[1]);
  const bool second_on_grid = is_on_grid(shape[2]);
  return first_on_grid != second_on_grid ? second_on_grid : shape[2] > shape[1];
}

/// Segmentation and pose heads carry more columns after their scores.
int class_columns(const ModelOutputs& outputs, int left, int extras) {
  if (extras > 0) return left - extras;
  const std::string task = task_of(outputs.graph);
  const auto names = static_cast<int>(metadata_labels(outputs.graph.metadata).names.size());
  const bool has_prototypes = outputs.size() == 2 && outputs.shape(1).size() == 4;
  if ((task == "segment" || task == "pose" || task == "obb" || has_prototypes) && names > 0)
    return names;
  if (task == "pose")
    fail("the metadata does not name the pose model's classes; set output.class_count");
  return has_prototypes ? left - static_cast<int>(outputs.shape(1)[1]) : left;
}

}  // namespace

std::optional<vision::Grid> usual_grid(std::int64_t rows, int anchors, vision::Size canvas) {
  constexpr std::array<vision::Grid, 5> kGrids{{{8, 3}, {8, 4}, {4, 4}, {16, 2}, {4, 5}}};
  for (const vision::Grid& grid : kGrids) {
    if (rows == anchors * vision::rows_of(grid, canvas)) return grid;
  }
  return std::nullopt;
}

BoxLayout bind_packed(const ModelOutputs& outputs, const Recipe& recipe) {
  const HeadSpec& spec = recipe.head;
  const int output = std::max(outputs.index_of(spec.boxes), 0);
  const Shape shape = outputs.shape(output);
  if (shape.size() < 2) fail("expected an output with a row for each box");
  BoxLayout layout{.columns_first = is_columns_first(outputs, spec, shape),
                   .rule = recipe.rule,
                   .one_image_only = shape.size() == 2};
  const auto width = static_cast<int>(layout.columns_first ? shape[1] : shape.back());
  const int extras = extra_columns(outputs, recipe);
  int next = 0;
  for (const Packed part : spec.columns) {
    const OutputPlace place{{output}, next};
    int taken = 1;
    if (part == Packed::box) {
      layout.boxes = place;
      taken = 4;
    } else if (part == Packed::objectness) {
      layout.objectness = place;
    } else if (part == Packed::class_id) {
      layout.class_ids = place;
    } else if (part != Packed::skip) {
      if (part == Packed::scores) {
        taken = std::max(
            spec.class_count > 0 ? spec.class_count : class_columns(outputs, width - next, extras),
            1);
      }
      layout.scores = place;
      layout.score_columns = taken;
    }
    next += taken;
  }
  const std::string task = task_of(outputs.graph);
  const bool may_have_more = spec.columns.back() == Packed::scores || task == "segment" ||
                             task == "pose" || outputs.size() > 1;
  next += extras;
  if (next > width || (next < width && !may_have_more))
    fail("expected {} columns, but found {}", next, width);
  if (!spec.scores.empty() || !spec.objectness.empty()) {
    fail("output.scores and objectness name outputs of their own, so output.columns must be empty");
  }
  if (!spec.classes.empty()) {
    if (layout.class_ids.exists() || layout.score_columns != 1) {
      fail(
          "output.classes names an output of class ids, so the columns need one score and no "
          "class");
    }
    layout.class_ids = {{outputs.index_of(spec.classes)}};
  }
  layout.classes = layout.class_ids.exists() ? 0 : layout.score_columns;
  return layout;
}

}  // namespace foveal
