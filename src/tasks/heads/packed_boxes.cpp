// Detectors with one output, whose columns hold a box and its scores.
#include <algorithm>
#include <array>
#include <iterator>

#include "core/error.h"
#include "tasks/heads/box_extras.h"
#include "tasks/metadata.h"

namespace foveal {
namespace {

/// How many rows of `count` each cell has, if that is a usual YOLO grid's times 1 or 3; else 0.
int rows_a_cell(const ModelOutputs& outputs, std::int64_t count) {
  constexpr std::array<vision::Grid, 5> kGrids{{{8, 3}, {8, 4}, {4, 4}, {16, 2}, {4, 5}}};
  for (const vision::Grid& grid : kGrids) {
    for (const int rows : {1, 3}) {
      if (count == rows * vision::rows_of(grid, outputs.canvas)) return rows;
    }
  }
  return 0;
}

/// Does the graph's last Concat put something after its class scores?
bool has_extra_columns(const ModelOutputs& outputs) {
  const Node* concat = outputs.last_node(0);
  if (!is_any(concat, {"Concat"}) || concat->get_int("axis", 0) != 1) return false;
  return (concat->inputs.size() > 2 && is_any(outputs.part_of(concat, 1), {"Sigmoid"})) ||
         (concat->inputs.size() == 2 &&
          is_any(outputs.part_of(outputs.part_of(concat, 0), 1), {"Sigmoid"}) &&
          !is_any(outputs.part_of(concat, 1), {"Sigmoid"}));
}

/// A head that joins its last axis from scaled boxes and scores has decoded them.
bool is_decoded(const ModelOutputs& outputs) {
  const Node* last = outputs.last_node(0);
  if (is_any(last, {"ScatterND"})) return true;
  return is_any(outputs.part_of(last, 0), {"Mul"}) &&
         (last->get_int("axis", 0) == 2 || last->get_int("axis", 0) == -1);
}

RecipeNames for_yolov8_shape(const ModelOutputs& outputs, std::int64_t names,
                             std::int64_t columns) {
  const bool explained =
      names == columns - 4 || !task_of(outputs.graph).empty() || outputs.size() > 1;
  if (explained) return {"yolov8"};
  if (has_extra_columns(outputs)) {
    fail(
        "the output {} has more columns after its scores, as a pose or obb head does, and no "
        "metadata says which; give a recipe with base = \"yolov8\" and output.class_count",
        outputs.text());
  }
  return names == columns - 5 ? RecipeNames{"yolov5", "yolox"} : RecipeNames{"yolov8"};
}

/// For rows that are not a grid's cells.
RecipeNames for_chosen_rows(const ModelOutputs& outputs, std::int64_t names, std::int64_t rows,
                            std::int64_t columns) {
  const Node* last = outputs.last_node(0);
  const std::size_t parts = is_any(last, {"Concat"}) ? last->inputs.size() : 0;
  if (outputs.is_transformer()) {
    if (columns != 6 || (names <= 2 && parts == 2)) return {"rt-detr"};
    if (parts == 3 || (names > 0 && names != 2)) return {"rt-detr-end-to-end"};
    return {"rt-detr", "rt-detr-end-to-end"};
  }
  if (columns == 6) {
    if (names > 2 || outputs.has({"TopK", "NonMaxSuppression"})) return {"end-to-end"};
    return {"end-to-end", "rt-detr-end-to-end", "rt-detr", "yolov5"};
  }
  if (names > 0 && names == rows - 4) return {"yolov8"};
  if (names > 0 && names == columns - 5) return {"yolov5"};
  if (rows == kRtDetrQueries &&
      (names == columns - 4 || is_any(outputs.part_of(last, 0), {"Sigmoid"})))
    return {"rt-detr"};
  return {"yolov5", "yolov8", "rt-detr"};
}

/// `names` is how many classes the metadata names.
RecipeNames for_one_tensor(const ModelOutputs& outputs, std::int64_t names, std::int64_t first,
                           std::int64_t second) {
  const bool columns_first =
      rows_a_cell(outputs, second) > 0 && (second > first || rows_a_cell(outputs, first) == 0);
  const std::int64_t columns = columns_first ? first : second;
  const int anchors = rows_a_cell(outputs, columns_first ? second : first);
  if (columns < 5) return {};
  if (declares_end_to_end(outputs.graph.metadata) && !columns_first && !outputs.is_transformer())
    return {"end-to-end"};
  if (anchors == 0 || (columns == 6 && outputs.has({"TopK", "NonMaxSuppression"})))
    return for_chosen_rows(outputs, names, first, second);
  if (anchors == 3) return {"yolov5"};
  if (columns_first) return for_yolov8_shape(outputs, names, columns);
  if (names == columns - 4 || (names == 0 && outputs.has({"Softmax"}) && !is_decoded(outputs)))
    return {"yolov8"};
  if (!is_decoded(outputs)) return {"yolox"};
  if (outputs.has({"Exp"})) return {"yolox-decoded"};
  return names == columns - 5 ? RecipeNames{"yolov5"}
                              : RecipeNames{"yolov5", "yolov8", "yolox-decoded"};
}

bool is_columns_first(const ModelOutputs& outputs, const HeadSpec& spec, const Shape& shape) {
  if (spec.layout != HeadLayout::automatic) return spec.layout == HeadLayout::columns_first;
  if (shape.size() != 3) return shape.size() > 3;
  if (shape[1] < 0) return false;
  const bool first_on_grid = rows_a_cell(outputs, shape[1]) > 0;
  const bool second_on_grid = rows_a_cell(outputs, shape[2]) > 0;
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

RecipeNames recognize_packed(const ModelOutputs& outputs) {
  const auto names = std::ssize(metadata_labels(outputs.graph.metadata).names);
  const Shape shape = outputs.shape(0);
  if (shape.size() == 2 && shape[1] == 7 && outputs.has({"NonMaxSuppression"}))
    return {"yolov7-nms"};
  if (shape.size() == 4 && outputs.size() == 1 && shape[1] > 5 &&
      shape[2] * 16 == outputs.canvas.height &&
      is_any(outputs.part_of(outputs.last_node(0), 0), {"Sigmoid"}) && outputs.has({"Softmax"})) {
    return {"fastestdet"};
  }
  return shape.size() == 3 ? for_one_tensor(outputs, names, shape[1], shape[2]) : RecipeNames{};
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
  layout.classes = layout.class_ids.exists() ? 0 : layout.score_columns;
  return layout;
}

}  // namespace foveal
