#include "tasks/heads/detect.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <iterator>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "graph/passes/passes.h"
#include "vision/crops.h"

namespace foveal {
namespace {

// Any max_det up to this runs on the same kernels.
constexpr int kUsualCapacity = 300;
/// A probability that was rounded to fp16 or quantized may pass 1 by a little.
constexpr float kHighestScore = 1.01F;

/// The rows of a model that gives final boxes, or 0 if that is open.
std::int64_t final_rows(const ModelOutputs& outputs, const BoxLayout& layout) {
  const Shape shape = outputs.shape(layout.boxes.outputs[0]);
  if (shape.size() < 3 || layout.boxes.outputs.size() > 1 ||
      (layout.rule.multi_label && layout.classes > 0))
    return 0;
  return layout.columns_first || layout.boxes.is_transposed ? (shape.size() == 3 ? shape[2] : 0)
                                                            : shape[1];
}

/// Puts the user's thresholds in the recipe, and warns of each that cannot take effect.
void apply_thresholds(const Model& model, std::int64_t rows, Recipe& recipe,
                      const GraphThresholds& own) {
  const Thresholds& asked = recipe.stated;
  const auto warn = [&](std::string_view name, auto value, const std::string& why) {
    log(LogLevel::warning, "{}: {} {} {}", model.name(), name, value, why);
  };
  const bool suppresses = recipe.rule.suppression != vision::Suppression::none;
  if (asked.conf) {
    if (own.conf > asked.conf || recipe.in_graph.conf) recipe.in_graph.conf = asked.conf;
    if (own.has_hidden_conf && *asked.conf < kHighestExportConf) {
      warn("conf", *asked.conf,
           "may have no effect: a score threshold inside the model cannot be changed");
    }
  }
  if (asked.iou && own.sets_iou) {
    recipe.in_graph.iou = asked.iou;
  } else if (asked.iou && !suppresses) {
    warn("iou", *asked.iou,
         own.has_nms
             ? "has no effect: the model's own NMS has an overlap that cannot be changed"
             : fmt::format("has no effect: the model and recipe {} do no NMS", recipe.name));
  }
  std::int64_t most = recipe.rule.max_candidates;
  if (rows > 0 && !suppresses) most = std::min(most, rows);
  if (own.most_boxes) most = std::min(most, *own.most_boxes);
  if (asked.max_det > most) {
    warn("max_det", *asked.max_det,
         fmt::format("has no effect past {}, which is the most that {} gives", most,
                     most == recipe.rule.max_candidates ? "output.max_candidates" : "the model"));
  }
  set_if(recipe.conf, asked.conf);
  set_if(recipe.iou, asked.iou);
  set_if(recipe.max_det, asked.max_det);
}

/// Warns of the keys in a user's recipe that this model leaves no room for.
void warn_of_idle_keys(const Recipe& recipe, const ModelOutputs& outputs, const BoxLayout& layout) {
  const auto warn = [&](std::string_view key, std::string_view why) {
    log(LogLevel::warning, "{}: {} has no effect: {}", recipe.given_as, key, why);
  };
  const vision::Size size = recipe.input.size;
  const vision::Size fixed = outputs.input.size;
  if (size.width > 0 && fixed.width > 0 && fixed.height > 0 &&
      (size.width != fixed.width || size.height != fixed.height)) {
    warn("input.size", fmt::format("the model takes only [{}, {}]", fixed.height, fixed.width));
  }
  if (recipe.rule.class_agnostic && recipe.rule.suppression == vision::Suppression::none) {
    warn("output.class_agnostic", "the recipe does no NMS");
  }
  if (recipe.rule.multi_label && layout.classes == 0) {
    warn("output.multi_label", "the model gives one class for a box");
  }
}

/// Fractions that are taken for pixels put every box there. Such boxes could also be real, in an
/// image that has only a few pixels on the canvas.
bool are_all_in_first_pixel(std::span<const float> boxes, const vision::ImageRow& row) {
  constexpr float kReach = 1.5F;
  constexpr int kLeastSide = 32;
  if (boxes.empty() || std::max(row.target.width, row.target.height) < kLeastSide) return false;
  const vision::Point corner = vision::to_image(row, {kReach, kReach});
  bool has_extent = false;
  for (; !boxes.empty(); boxes = boxes.subspan(4)) {
    if (boxes[2] > std::max(corner.x, 0.0F) || boxes[3] > std::max(corner.y, 0.0F)) return false;
    has_extent = has_extent || boxes[2] > boxes[0] || boxes[3] > boxes[1];
  }
  return has_extent;
}

std::unique_ptr<Head> bind_detector(const Model& model, Recipe& recipe) {
  return std::make_unique<DetectHead>(model, recipe);
}

const RegisterHead kDetect({.task = "detect",
                            .read_keys = read_detect_keys,
                            .write_keys = write_detect_keys,
                            .bind = bind_detector});

}  // namespace

DetectHead::DetectHead(const Model& model, Recipe& recipe) {
  const ModelOutputs outputs(model, recipe.input);
  extras_from_metadata(outputs, recipe);
  layout_ = bind_boxes(outputs, recipe);
  extras_ = BoxExtras(outputs, recipe, layout_);
  if (!recipe.given_as.empty()) warn_of_idle_keys(recipe, outputs, layout_);
  scores_ = {static_cast<std::size_t>(layout_.scores.outputs[0]),
             layout_.scores.outputs == layout_.boxes.outputs};
  capacity_ = std::max({kUsualCapacity, recipe.max_det, recipe.stated.max_det.value_or(0)});
  own_ = find_graph_thresholds(model.graph(), scores_);
  apply_thresholds(model, final_rows(outputs, layout_), recipe, own_);
  in_graph_ = recipe.in_graph;
  recipe_name_ = recipe.name;

  schema = {"detections",
            {{"boxes", "box", Column::Kind::box},
             {"scores", "score", Column::Kind::probability},
             {"classes", "class", Column::Kind::class_id}}};
  if (layout_.points.exists()) schema.columns.push_back({"points", "points", Column::Kind::points});
  std::ranges::copy(extras_.columns(), std::back_inserter(schema.columns));
  has_payload = extras_.exist();
  classes = layout_.classes;
  one_image_only = layout_.one_image_only;
}

void DetectHead::append_to(ImageGraph& image) const {
  set_graph_thresholds(image.graph, scores_, in_graph_);
  Graph& graph = image.graph;
  vision::Detect op = layout_.to_op(graph);
  op.wanted = wanted_classes;
  op.capacity = capacity_;
  op.dense_boxes = !has_payload && !layout_.points.exists();
  const vision::Instances instances = extras_.prepare(graph, op);
  ValueId found = op.add_to(graph, image.table, image.canvas);
  if (has_payload) {
    found = instances.add_to(graph, image.table, image.canvas, found);
  } else if (layout_.points.exists()) {
    const ValueId offsets = BoxLayout::field(graph, layout_.points).tensor;
    found = vision::add_find_points(graph, image.table, image.canvas, found, offsets, op.rule.grid);
  }
  graph.outputs = {found};
  remove_dead_nodes(graph);
}

std::vector<Tensor> DetectHead::read(std::span<const Tensor> outputs) const {
  if (has_payload) return extras_.read(outputs[0]);
  // Each row starts with a Detection.
  const auto* rows = static_cast<const std::byte*>(outputs[0].data());
  const std::size_t row_bytes = outputs[0].shape()[2] * sizeof(std::int32_t);
  vision::Detection first{};
  std::memcpy(&first, rows, sizeof first);
  const auto column = [&](std::size_t offset, DType dtype, Shape shape) {
    Tensor values(dtype, std::move(shape));
    auto* out = static_cast<std::byte*>(values.data());
    for (int row = 0; row < first.count; ++row) {
      out = std::copy_n(rows + row * row_bytes + offset, values.bytes() / first.count, out);
    }
    return values;
  };
  std::vector columns{column(offsetof(vision::Detection, box), DType::f32, {first.count, 4}),
                      column(offsetof(vision::Detection, score), DType::f32, {first.count}),
                      column(offsetof(vision::Detection, class_id), DType::i32, {first.count})};
  if (layout_.points.exists()) {
    columns.push_back(column(offsetof(vision::FoundFace, points), DType::f32,
                             {first.count, vision::kFacePoints, 2}));
  }
  return columns;
}

MaskBits DetectHead::mask_bits(std::span<const Tensor> outputs) const {
  return extras_.mask_bits(outputs[0]);
}

PayloadSize DetectHead::payload_size(const vision::ImageRow& row) const {
  return extras_.payload_size(row);
}

void DetectHead::check(const Result& result, const vision::ImageRow& row) const {
  for (const float score : result.columns()[1].values<const float>()) {
    if (score >= 0 && score <= kHighestScore) continue;
    fail(
        "under recipe {} the model gave the score {}, which is no probability; see output.columns "
        "and output.activation",
        recipe_name_, score);
  }
  if (are_all_in_first_pixel(result.columns()[0].values<const float>(), row)) {
    fail("under recipe {} every box lies within the input's first pixel; see output.units",
         recipe_name_);
  }
  for (const int id : result.columns()[2].values<const int>()) {
    if (!schema.labels.empty() && id >= std::ssize(schema.labels)) {
      fail("the model gave class {}, so it has at least {} classes, but there are {} labels", id,
           id + 1, schema.labels.size());
    }
  }
}

std::string DetectHead::why_idle(const Thresholds& asked) const {
  if (asked.max_det > capacity_) {
    fail("max_det is {}, but there is room for {}; give that max_det when the model is opened",
         *asked.max_det, capacity_);
  }
  const float least = std::min(own_.conf.value_or(0), in_graph_.conf.value_or(1));
  if (asked.conf && *asked.conf < least) {
    return fmt::format("the model drops scores under {}; give a lower conf when it is opened",
                       least);
  }
  if (!asked.iou || asked.iou == in_graph_.iou ||
      layout_.rule.suppression != vision::Suppression::none) {
    return {};
  }
  return own_.has_nms ? "the model has its own NMS; give iou when it is opened"
                      : "the model does no NMS, so iou does not apply";
}

Tensor DetectHead::boxes_on_device(const Tensor& output, const Result& result) const {
  const Tensor& boxes = result["boxes"];
  if (layout_.points.exists()) return copy_to(boxes, output.device());
  return Tensor::wrap(static_cast<const vision::Detection*>(output.data()) + capacity_, DType::f32,
                      boxes.shape(), output.device(), output.owner());
}

}  // namespace foveal
