// Detectors whose boxes, scores and any classes are outputs of their own.
#include <algorithm>
#include <utility>

#include "core/convert.h"
#include "core/error.h"
#include "core/text.h"
#include "tasks/heads/box_layout.h"

namespace foveal {
namespace {

/// Indices of outputs, or -1.
struct SeparateOutputs {
  int boxes = -1;
  int scores = -1;
  int classes = -1;
};

bool is_called(const Value& value, std::initializer_list<std::string_view> words) {
  const std::string name = ascii_lower(value.name);
  return std::ranges::any_of(
      words, [&](std::string_view word) { return name.find(word) != std::string::npos; });
}

/// The first output with the most merit, if any has more than 0.
template <class Merit>
int best_output(const ModelOutputs& outputs, Merit merit) {
  int best = -1;
  int most = 0;
  for (int index = 0; index < outputs.size(); ++index) {
    const int own = merit(index, outputs.values[index]);
    if (own > most) {
      best = index;
      most = own;
    }
  }
  return best;
}

/// The shape of the boxes' output as if its rows came first.
Shape shape_of_boxes(const ModelOutputs& outputs, const HeadSpec& spec, int output) {
  Shape shape = outputs.shape(output);
  if (spec.layout == HeadLayout::columns_first && shape.size() == 3) std::swap(shape[1], shape[2]);
  return shape;
}

/// [B,N] of boxes that are [B,N,4] or [B,N,1,4], and [N] of [N,4].
Shape rows_of_boxes(const Shape& boxes) {
  return {boxes.begin(), boxes.begin() + (boxes.size() > 2 ? 2 : 1)};
}

/// The columns that a tensor has beside `rows`, or 0 if it has other rows.
std::int64_t columns_beside(const Shape& rows, const Shape& shape) {
  const auto agree = [](std::int64_t a, std::int64_t b) { return a == b || a < 0 || b < 0; };
  if (shape.size() < rows.size() || shape.size() > rows.size() + 1 ||
      !std::equal(rows.begin(), rows.end(), shape.begin(), agree)) {
    return 0;
  }
  return shape.size() == rows.size() ? 1 : std::max<std::int64_t>(shape.back(), 0);
}

/// Whether a tensor has those rows only as its last axis, as the scores that ONNX's NMS takes do.
bool has_rows_last(const Shape& rows, const Shape& shape) {
  return shape.size() == 3 && columns_beside(rows, shape) == 0 &&
         columns_beside(rows, {shape[0], shape[2], shape[1]}) > 0;
}

/// By the names in `spec`, and otherwise by shapes, types and what the outputs are called.
SeparateOutputs find_separate_outputs(const ModelOutputs& outputs, const HeadSpec& spec) {
  SeparateOutputs found{outputs.index_of(spec.boxes), outputs.index_of(spec.scores),
                        outputs.index_of(spec.classes)};
  const auto is_free = [&](int index) {
    return index != found.boxes && index != found.scores && index != found.classes &&
           outputs.values[index].name != spec.objectness;
  };
  const auto is_real = [](const Value& value) {
    return is_float(value.dtype.value_or(DType::f32));
  };
  if (found.boxes < 0) {
    found.boxes = best_output(outputs, [&](int index, const Value& value) {
      const Shape shape = shape_of_boxes(outputs, spec, index);
      if (!is_free(index) || !is_real(value) || shape.size() < 2 || shape.back() != 4) return 0;
      return is_called(value, {"box"}) ? 3 : is_called(value, {"score", "logit", "conf"}) ? 1 : 2;
    });
  }
  if (found.boxes < 0 || outputs.shape(found.boxes).size() < 2) return found;
  const Shape rows = rows_of_boxes(shape_of_boxes(outputs, spec, found.boxes));
  if (found.scores < 0) {
    found.scores = best_output(outputs, [&](int index, const Value& value) {
      if (!is_free(index) || !is_real(value) || columns_beside(rows, outputs.shape(index)) == 0)
        return 0;
      return is_called(value, {"score", "logit", "conf"})  ? 3
             : is_called(value, {"class", "label", "num"}) ? 1
                                                           : 2;
    });
  }
  if (found.classes < 0 && found.scores >= 0 && spec.class_count == 0 &&
      columns_beside(rows, outputs.shape(found.scores)) == 1) {
    found.classes = best_output(outputs, [&](int index, const Value& value) {
      if (!is_free(index) || columns_beside(rows, outputs.shape(index)) != 1) return 0;
      return is_called(value, {"class", "label"}) ? 3
             : is_called(value, {"num", "count"}) ? 0
             : is_real(value)                     ? 1
                                                  : 2;
    });
  }
  return found;
}

}  // namespace

BoxLayout bind_separate(const ModelOutputs& outputs, const Recipe& recipe) {
  const int class_count = recipe.head.class_count;
  const SeparateOutputs found = find_separate_outputs(outputs, recipe.head);
  if (found.boxes < 0) fail("expected an output of boxes, whose last axis is 4");
  if (found.scores < 0) fail("expected an output of scores, with a row for each box");
  const Shape boxes = shape_of_boxes(outputs, recipe.head, found.boxes);
  if (boxes.size() < 2 || (boxes.size() > 3 && boxes[2] != 1)) fail("expected one box a row");
  const Shape rows = rows_of_boxes(boxes);
  const auto place = [&](int output) -> OutputPlace {
    if (output < 0) return {};
    return {{output}, 0, has_rows_last(rows, outputs.shape(output))};
  };
  const Shape scores = outputs.shape(found.scores);
  const auto columns =
      static_cast<int>(has_rows_last(rows, scores) ? scores[1] : columns_beside(rows, scores));
  if (columns == 0 || class_count > columns)
    fail("the scores do not have a row for each box and a column for each class");
  BoxLayout layout{.boxes = {{found.boxes},
                             0,
                             recipe.head.layout == HeadLayout::columns_first && boxes.size() == 3},
                   .scores = place(found.scores),
                   .objectness = place(outputs.index_of(recipe.head.objectness)),
                   .class_ids = place(found.classes),
                   .score_columns = class_count,
                   .rule = recipe.rule,
                   .one_image_only = boxes.size() == 2};
  if (found.classes < 0) layout.classes = class_count > 0 ? class_count : columns;
  return layout;
}

}  // namespace foveal
