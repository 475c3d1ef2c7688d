// Detectors whose boxes, scores and any classes are outputs of their own.
#include <algorithm>

#include "core/convert.h"
#include "core/error.h"
#include "core/text.h"
#include "tasks/heads/box_layout.h"
#include "vision/efficient_nms.h"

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

/// By the names in `spec`, and otherwise by shapes, types and what the outputs are called.
SeparateOutputs find_separate_outputs(const ModelOutputs& outputs, const HeadSpec& spec) {
  SeparateOutputs found{outputs.index_of(spec.boxes), outputs.index_of(spec.scores),
                        outputs.index_of(spec.classes)};
  const auto is_free = [&](int index) {
    return index != found.boxes && index != found.scores && index != found.classes;
  };
  const auto is_real = [](const Value& value) {
    return is_float(value.dtype.value_or(DType::f32));
  };
  if (found.boxes < 0) {
    found.boxes = best_output(outputs, [&](int index, const Value& value) {
      const Shape shape = outputs.shape(index);
      if (!is_free(index) || !is_real(value) || shape.size() < 2 || shape.back() != 4) return 0;
      return is_called(value, {"box"}) ? 3 : is_called(value, {"score", "logit", "conf"}) ? 1 : 2;
    });
  }
  if (found.boxes < 0 || outputs.shape(found.boxes).size() < 2) return found;
  const Shape rows = rows_of_boxes(outputs.shape(found.boxes));
  if (found.scores < 0) {
    found.scores = best_output(outputs, [&](int index, const Value& value) {
      if (!is_free(index) || !is_real(value) || columns_beside(rows, outputs.shape(index)) == 0)
        return 0;
      return is_called(value, {"score", "logit", "conf"})  ? 3
             : is_called(value, {"class", "label", "num"}) ? 1
                                                           : 2;
    });
  }
  if (found.classes < 0 && found.scores >= 0 &&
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

/// torchvision's models start by taking the mean from the picture, and resize it themselves.
bool prepares_its_own_input(const ModelOutputs& outputs) {
  std::vector<bool> reached(outputs.graph.values.size());
  reached[outputs.graph.inputs[outputs.input.index]] = true;
  for (const Node& node : outputs.graph.nodes) {
    const auto is_reached = [&](ValueId id) { return id != kNoValue && reached[id]; };
    if (node.is("Shape") || std::ranges::none_of(node.inputs, is_reached)) continue;
    if (is_any(&node, {"Conv", "ConvInteger", "QLinearConv", "Add", "Mul", "Div"})) return false;
    if (is_any(&node, {"Sub", "Resize"})) return true;
    for (const ValueId id : node.outputs) {
      if (id != kNoValue) reached[id] = true;
    }
  }
  return false;
}

RecipeNames for_final_boxes(const ModelOutputs& outputs, const SeparateOutputs& found) {
  if (outputs.shape(found.boxes).size() == 2) {
    const bool batched = vision::has_batch_axis(outputs.input.layout);
    if (prepares_its_own_input(outputs)) return {"torchvision"};
    return batched ? RecipeNames{"faster-rcnn", "torchvision"} : RecipeNames{"faster-rcnn"};
  }
  if (outputs.graph.inputs.size() > 1 && !takes_mask(outputs.graph)) return {"rt-detr-deploy"};
  const bool suppressed = outputs.has({vision::kEfficientNms, "NonMaxSuppression"});
  if (outputs.size() == 4 && suppressed && vision::is_planar(outputs.input.layout))
    return {"efficient-nms"};
  return {"efficient-nms", "rt-detr-deploy", "torchvision"};
}

RecipeNames for_boxes_and_scores(const ModelOutputs& outputs, const SeparateOutputs& found) {
  const Shape scores = outputs.shape(found.scores);
  if (scores.size() < 2) return {};
  const Node* last = outputs.last_node(found.scores);
  if (is_any(last, {"Concat"})) last = outputs.part_of(last, 0);
  const bool activated = is_any(last, {"Sigmoid", "Softmax"});
  const bool named_logits = outputs.values[found.scores].name.find("logits") != std::string::npos;
  if (named_logits && !activated) {
    // Deformable and conditional DETR lie between the two: a mask, but no background column.
    if (!outputs.is_transformer() && scores[1] != kRtDetrQueries) return {"detr"};
    if (!takes_mask(outputs.graph) && scores.back() != 91 && scores.back() != 92)
      return {"rt-detr-logits"};
    return {"detr", "rt-detr-logits"};
  }
  if (outputs.size() > 2) return {};
  if (is_any(last, {"Softmax"})) {
    const auto cells = [&](int stride) { return vision::rows_of({stride, 1}, outputs.canvas); };
    const bool its_priors = scores[1] == 3 * (cells(8) + cells(64)) + 2 * (cells(16) + cells(32));
    return its_priors ? RecipeNames{"ultraface"} : RecipeNames{"boxes-scores", "ultraface"};
  }
  const bool fractions =
      is_any(outputs.last_node(found.boxes), {"Sigmoid"}) || outputs.is_transformer();
  return fractions ? RecipeNames{"detr", "rt-detr-logits", "boxes-scores"}
                   : RecipeNames{"boxes-scores"};
}

}  // namespace

std::optional<RecipeNames> recognize_separate(const ModelOutputs& outputs) {
  const SeparateOutputs found = find_separate_outputs(outputs, {});
  if (found.scores < 0) return std::nullopt;
  return found.classes >= 0 ? for_final_boxes(outputs, found)
                            : for_boxes_and_scores(outputs, found);
}

BoxLayout bind_separate(const ModelOutputs& outputs, const Recipe& recipe) {
  const int class_count = recipe.head.class_count;
  const SeparateOutputs found = find_separate_outputs(outputs, recipe.head);
  if (found.boxes < 0) fail("expected an output of boxes, whose last axis is 4");
  if (found.scores < 0) fail("expected an output of scores, with a row for each box");
  const Shape boxes = outputs.shape(found.boxes);
  if (boxes.size() < 2 || (boxes.size() > 3 && boxes[2] != 1)) fail("expected one box a row");
  const auto columns =
      static_cast<int>(columns_beside(rows_of_boxes(boxes), outputs.shape(found.scores)));
  if (columns == 0 || class_count > columns)
    fail("the scores do not have a row for each box and a column for each class");
  BoxLayout layout{.boxes = {{found.boxes}},
                   .scores = {{found.scores}},
                   .score_columns = class_count,
                   .rule = recipe.rule,
                   .one_image_only = boxes.size() == 2};
  if (found.classes >= 0) {
    layout.class_ids = {{found.classes}};
  } else {
    layout.classes = class_count > 0 ? class_count : columns;
  }
  return layout;
}

}  // namespace foveal
