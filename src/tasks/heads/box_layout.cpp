#include "tasks/heads/box_layout.h"

#include "core/error.h"
#include "core/log.h"
#include "graph/builder.h"
#include "graph/passes/passes.h"
#include "vision/crops.h"
#include "vision/detect.h"

namespace foveal {

void BoxLayout::append_to(Graph& graph, ValueId table, ValueId canvas, int capacity) const {
  GraphBuilder make(graph, "foveal");
  make.use_opset(13);
  const auto field = [&](const OutputPlace& place) -> vision::Field {
    std::vector<ValueId> levels;
    levels.reserve(place.outputs.size());
    for (const int output : place.outputs) levels.push_back(graph.outputs.at(output));
    if (levels.size() > 1) return {make.add("Concat", levels, {{"axis", std::int64_t{-2}}})};
    return {levels.empty() ? kNoValue : levels[0], place.column};
  };
  const vision::Detect op{.boxes = field(boxes),
                          .scores = field(scores),
                          .objectness = field(objectness),
                          .class_ids = field(class_ids),
                          .classes = score_columns,
                          .columns_first = columns_first,
                          .rule = rule,
                          .capacity = capacity,
                          .dense_boxes = !points.exists()};
  const ValueId offsets = field(points).tensor;
  ValueId found = op.add_to(graph, table, canvas);
  if (points.exists()) {
    found = vision::add_find_points(graph, table, canvas, found, offsets, rule.grid);
  }
  graph.outputs = {found};
  remove_dead_nodes(graph);
}

BoxLayout bind_boxes(const ModelOutputs& outputs, const Recipe& recipe) {
  const std::string task = task_of(outputs.graph);
  if (task == "obb") {
    fail<Unsupported>(
        "the model finds rotated boxes (its task is obb), which a Detector cannot return");
  }
  const auto bind = recipe.head.layout == HeadLayout::per_level ? bind_levels
                    : recipe.head.columns.empty()               ? bind_separate
                                                                : bind_packed;
  BoxLayout layout = with_context(
      fmt::format("recipe {} does not fit the outputs {}", recipe.name, outputs.text()),
      [&] { return bind(outputs, recipe); });
  // A head that gives class ids has no column to skip.
  if (recipe.head.background_last || layout.classes == 0)
    layout.rule.background = layout.classes - 1;
  if (task == "segment" || task == "pose") {
    log(LogLevel::warning, "the model's task is {}, but only its boxes are read", task);
  }
  return layout;
}

}  // namespace foveal
