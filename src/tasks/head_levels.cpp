// Heads that give boxes, scores and points in separate outputs for each level of their grid.
#include <algorithm>
#include <array>
#include <functional>
#include <string_view>

#include "core/error.h"
#include "tasks/head.h"

namespace foveal {
namespace {

/// -1 if it is not known.
std::int64_t size_from_end(const Value& output, std::size_t place) {
  const Shape shape = output.shape.value_or(Shape{});
  return place <= shape.size() ? shape[shape.size() - place] : -1;
}

LevelOutputs levels_by_name(const Head& head, const HeadSpec& spec, vision::Grid grid) {
  if (spec.boxes.empty() || spec.scores.empty() || grid.levels == 0) {
    fail("levels that are found by name need output.boxes, scores and strides");
  }
  const auto named = [&](const std::string& pattern) {
    constexpr std::string_view kStride = "{stride}";
    const std::size_t at = pattern.find(kStride);
    std::vector<int> found;
    for (int level = 0; level < grid.levels && !pattern.empty(); ++level) {
      if (at == std::string::npos) fail("expected {} in the name \"{}\"", kStride, pattern);
      const std::string stride = std::to_string(grid.first_stride << level);
      found.push_back(head.index_of(std::string(pattern).replace(at, kStride.size(), stride)));
    }
    return found;
  };
  return {named(spec.boxes), named(spec.scores), named(spec.objectness), named(spec.points)};
}

/// Where shapes are not known, the outputs are taken in SCRFD's order: scores, boxes, points.
LevelOutputs levels_by_shape(const Head& head, int levels) {
  constexpr std::array<std::int64_t, 3> kColumns{1, 4, 10};
  const auto count = static_cast<int>(head.outputs.size());
  if (levels == 0) levels = count % 5 == 0 ? 5 : 3;
  const auto refuse = [&] {
    fail("expected scores [N,1], boxes [N,4] and any points [N,10] for each of {} levels", levels);
  };
  if (count != 2 * levels && count != 3 * levels) refuse();
  LevelOutputs found;
  const std::array lists{&found.scores, &found.boxes, &found.points};
  for (int index = 0; index < count; ++index) {
    const std::int64_t columns = size_from_end(head.outputs[index], 1);
    const auto kind =
        columns < 0 ? index / levels : std::ranges::find(kColumns, columns) - kColumns.begin();
    if (kind >= count / levels || std::ssize(*lists[kind]) == levels) refuse();
    lists[kind]->push_back(index);
  }
  const auto rows = [&](int output) { return size_from_end(head.outputs[output], 2); };
  for (auto* list : lists) {
    if (std::ranges::all_of(*list, [&](int output) { return rows(output) > 0; })) {
      std::ranges::stable_sort(*list, std::greater(), rows);
    }
  }
  return found;
}

}  // namespace

BoundHead bind_levels(const Head& head, const HeadSpec& spec, vision::Decoding rule) {
  const bool has_names = !(spec.boxes + spec.scores + spec.objectness + spec.points).empty();
  const LevelOutputs levels =
      has_names ? levels_by_name(head, spec, rule.grid) : levels_by_shape(head, rule.grid.levels);
  rule.grid.levels = static_cast<int>(levels.boxes.size());
  // InsightFace's rule for SCRFD.
  if (rule.grid.anchors == 0) rule.grid.anchors = rule.grid.levels == 3 ? 2 : 1;
  const auto columns = static_cast<int>(size_from_end(head.outputs[levels.scores.at(0)], 1));
  const int classes = spec.class_count > 0 ? spec.class_count : columns;
  if (classes < 1) fail("the number of classes is not known; set output.class_count");
  return {.op = {.boxes = {levels.boxes[0]},
                 .scores = {levels.scores[0]},
                 .classes = classes,
                 .rule = rule},
          .levels = levels,
          .classes = classes};
}

}  // namespace foveal
