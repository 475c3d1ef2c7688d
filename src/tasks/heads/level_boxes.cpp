// Detectors that give boxes, scores and points in separate outputs for each level of their grid.
#include <algorithm>
#include <array>
#include <functional>
#include <string_view>

#include "core/error.h"
#include "tasks/heads/box_layout.h"

namespace foveal {
namespace {

/// -1 if it is not known.
std::int64_t size_from_end(const Value& output, std::size_t place) {
  const Shape shape = output.shape.value_or(Shape{});
  return place <= shape.size() ? shape[shape.size() - place] : -1;
}

BoxLayout levels_by_name(const ModelOutputs& outputs, const HeadSpec& spec, vision::Grid grid) {
  if (spec.boxes.empty() || spec.scores.empty() || grid.levels == 0) {
    fail("levels that are found by name need output.boxes, scores and strides");
  }
  const auto named = [&](const std::string& pattern) {
    constexpr std::string_view kStride = "{stride}";
    const std::size_t at = pattern.find(kStride);
    OutputPlace found;
    for (int level = 0; level < grid.levels && !pattern.empty(); ++level) {
      if (at == std::string::npos) fail("expected {} in the name \"{}\"", kStride, pattern);
      const std::string stride = std::to_string(grid.first_stride << level);
      found.outputs.push_back(
          outputs.index_of(std::string(pattern).replace(at, kStride.size(), stride)));
    }
    return found;
  };
  return {.boxes = named(spec.boxes),
          .scores = named(spec.scores),
          .objectness = named(spec.objectness),
          .points = named(spec.points)};
}

/// Where shapes are not known, the outputs are taken in SCRFD's order: scores, boxes, points.
BoxLayout levels_by_shape(const ModelOutputs& outputs, int levels) {
  constexpr std::array<std::int64_t, 3> kColumns{1, 4, 10};
  const auto count = outputs.size();
  if (levels == 0) levels = count % 5 == 0 ? 5 : 3;
  const auto refuse = [&] {
    fail("expected scores [N,1], boxes [N,4] and any points [N,10] for each of {} levels", levels);
  };
  if (count != 2 * levels && count != 3 * levels) refuse();
  BoxLayout found;
  const std::array lists{&found.scores.outputs, &found.boxes.outputs, &found.points.outputs};
  for (int index = 0; index < count; ++index) {
    const std::int64_t columns = size_from_end(outputs.values[index], 1);
    const auto kind =
        columns < 0 ? index / levels : std::ranges::find(kColumns, columns) - kColumns.begin();
    if (kind >= count / levels || std::ssize(*lists[kind]) == levels) refuse();
    lists[kind]->push_back(index);
  }
  const auto rows = [&](int output) { return size_from_end(outputs.values[output], 2); };
  for (auto* list : lists) {
    if (std::ranges::all_of(*list, [&](int output) { return rows(output) > 0; })) {
      std::ranges::stable_sort(*list, std::greater(), rows);
    }
  }
  return found;
}

}  // namespace

BoxLayout bind_levels(const ModelOutputs& outputs, const Recipe& recipe) {
  const HeadSpec& spec = recipe.head;
  const bool has_names = !(spec.boxes + spec.scores + spec.objectness + spec.points).empty();
  BoxLayout layout = has_names ? levels_by_name(outputs, spec, recipe.rule.grid)
                               : levels_by_shape(outputs, recipe.rule.grid.levels);
  layout.rule = recipe.rule;
  vision::Grid& grid = layout.rule.grid;
  grid.levels = static_cast<int>(layout.boxes.outputs.size());
  // InsightFace's rule for SCRFD.
  if (grid.anchors == 0) grid.anchors = grid.levels == 3 ? 2 : 1;
  const auto columns = static_cast<int>(size_from_end(outputs.values[layout.scores.outputs[0]], 1));
  layout.classes = layout.score_columns = spec.class_count > 0 ? spec.class_count : columns;
  if (layout.classes < 1) fail("the number of classes is not known; set output.class_count");
  return layout;
}

}  // namespace foveal
