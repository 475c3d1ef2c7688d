#include "tasks/heads/box_layout.h"

#include "core/error.h"
#include "graph/builder.h"

namespace foveal {

vision::Field BoxLayout::field(Graph& graph, const OutputPlace& place) {
  std::vector<ValueId> levels;
  levels.reserve(place.outputs.size());
  for (const int output : place.outputs) levels.push_back(graph.outputs.at(output));
  GraphBuilder make(graph, "foveal");
  if (place.is_transposed) return {make.add("Transpose", levels, {{"perm", Shape{0, 2, 1}}})};
  if (levels.size() < 2) return {levels.empty() ? kNoValue : levels[0], place.column};
  make.use_opset(13);
  return {make.add("Concat", levels, {{"axis", std::int64_t{-2}}})};
}

vision::Detect BoxLayout::to_op(Graph& graph) const {
  return {.boxes = field(graph, boxes),
          .scores = field(graph, scores),
          .objectness = field(graph, objectness),
          .class_ids = field(graph, class_ids),
          .classes = score_columns,
          .columns_first = columns_first,
          .rule = rule};
}

BoxLayout bind_boxes(const ModelOutputs& outputs, const Recipe& recipe) {
  const auto bind = recipe.head.layout == HeadLayout::per_level ? bind_levels
                    : recipe.head.columns.empty()               ? bind_separate
                                                                : bind_packed;
  BoxLayout layout = with_context(
      fmt::format("recipe {} does not fit the outputs {}", recipe.name, outputs.text()),
      [&] { return bind(outputs, recipe); });
  // A head that gives class ids has no column to skip.
  if (recipe.head.background_last || layout.classes == 0)
    layout.rule.background = layout.classes - 1;
  return layout;
}

}  // namespace foveal
