#include "vision/efficient_nms.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/native_op.h"
#include "graph/ops/batch_query.h"
#include "vision/candidates.h"

namespace foveal::vision {
namespace {

// The plugin's own cap on an image's candidates.
constexpr int kMaxCandidates = 5000;
constexpr std::int64_t kMaxOutputBoxes = std::int64_t{1} << 20;

bool switch_of(const Node& node, std::string_view key) {
  const std::int64_t value = node.get_int(key, 0);
  if (value != 0 && value != 1) fail("{} is {}; expected 0 or 1", key, value);
  return value == 1;
}

void check_shapes(const Shape& boxes, const Shape& scores, const Value* anchors) {
  if (scores.size() != 3 && (scores.size() != 4 || scores[3] != 1)) {
    fail("scores are {}; expected [B,N,C] or [B,N,C,1]", shape_text(scores));
  }
  const std::int64_t images = scores[0];
  const std::int64_t rows = scores[1];
  const std::int64_t classes = scores[2];
  if (boxes != Shape{images, rows, 4} && boxes != Shape{images, rows, 1, 4} &&
      boxes != Shape{images, rows, classes, 4}) {
    fail("boxes are {0}; for scores of {1} expected [{2},{3},4], [{2},{3},1,4] or [{2},{3},{4},4]",
         shape_text(boxes), shape_text(scores), images, rows, classes);
  }
  if (anchors != nullptr && anchors->shape != Shape{1, rows, 4} &&
      anchors->shape != Shape{images, rows, 4}) {
    fail("anchors are {0}; expected [1,{2},4] or [{1},{2},4]",
         shape_text(anchors->shape.value_or(Shape{})), images, rows);
  }
  if (rows * classes > std::numeric_limits<int>::max()) {
    fail("scores of {} are past the limit of 2^31 an image", shape_text(scores));
  }
}

void infer(const Node& node, std::span<const Value* const> inputs, std::span<Value> outputs) {
  const EfficientNms op = EfficientNms::from_node(node);
  if (inputs.size() < 2 || inputs.size() > 3 || inputs[0] == nullptr || inputs[1] == nullptr ||
      outputs.size() != 4) {
    fail(
        "expected boxes, scores and perhaps anchors, and 4 outputs; found {} inputs and {} outputs",
        inputs.size(), outputs.size());
  }
  const DType dtype = inputs[0]->dtype.value_or(DType::f32);
  for (const Value* input : inputs) {
    if (input != nullptr &&
        (input->dtype != dtype || (dtype != DType::f32 && dtype != DType::f16))) {
      fail("\"{}\" is {}; the inputs must be all float32 or all float16", input->name,
           name_of(input->dtype.value_or(dtype)));
    }
  }
  const Shape scores = inputs[1]->shape.value_or(Shape{});
  check_shapes(inputs[0]->shape.value_or(Shape{}), scores, inputs.size() > 2 ? inputs[2] : nullptr);
  outputs[0].dtype = outputs[3].dtype = DType::i32;
  outputs[1].dtype = outputs[2].dtype = dtype;
  outputs[0].shape = {scores[0], 1};
  outputs[1].shape = {scores[0], op.capacity, 4};
  outputs[2].shape = outputs[3].shape = {scores[0], op.capacity};
}

/// Image `index` of a float tensor as rows of `width` numbers. A lone image serves every index.
Columns image_of(const Tensor& tensor, std::int64_t index, std::int64_t width) {
  const std::int64_t first = tensor.shape()[0] == 1 ? 0 : index;
  return {tensor.rows(first, first + 1).values<const float>().data(), width, 1};
}

void store(const std::vector<float>& values, const Tensor& output) {
  const auto too_large = [](float value) { return std::abs(value) >= 65520.0F; };
  if (output.dtype() == DType::f16 && std::ranges::any_of(values, too_large)) {
    fail<NumericError>("a decoded box does not fit in float16");
  }
  if (values.empty()) return;
  std::memcpy(output.data(), convert(make_tensor(values), output.dtype()).data(), output.bytes());
}

void run(const Node& node, std::span<const Tensor* const> inputs, std::span<const Tensor> outputs) {
  const EfficientNms op = EfficientNms::from_node(node);
  const Tensor boxes = convert(*inputs[0], DType::f32);
  const Tensor scores = convert(*inputs[1], DType::f32);
  const bool anchored = inputs.size() > 2 && inputs[2] != nullptr;
  const Tensor anchors = anchored ? convert(*inputs[2], DType::f32) : Tensor();
  const auto rows = static_cast<int>(scores.shape()[1]);
  const auto classes = static_cast<int>(scores.shape()[2]);
  const std::ptrdiff_t boxes_a_row = boxes.shape().size() == 4 ? boxes.shape()[2] : 1;

  std::vector<float> out_boxes(outputs[1].size());
  std::vector<float> out_scores(outputs[2].size());
  const std::span out_classes = outputs[3].values<std::int32_t>();
  std::ranges::fill(out_classes, 0);
  for (std::int64_t image = 0; image < scores.shape()[0]; ++image) {
    const Columns numbers = image_of(boxes, image, 4);
    const Columns priors = anchored ? image_of(anchors, image, 4) : Columns{};
    const auto decode = [&](const Candidate& from, Detection& to) {
      const Corners t =
          numbers.corners(from.row * boxes_a_row + (boxes_a_row > 1 ? from.column : 0));
      to.box = anchored ? apply_anchor(op.rule.coding, t, priors.corners(from.row))
                        : to_corners(op.rule.coding, t);
      to.class_id = from.column;
      if (op.logits) to.score = logistic(to.score);
    };
    const Scores view{image_of(scores, image, classes), {}, rows, classes};
    const std::vector<Detection> kept = suppress(
        op.rule, find_candidates(op.rule, view, op.min_score), op.max_overlap, op.capacity, decode);
    outputs[0].values<std::int32_t>()[image] = static_cast<std::int32_t>(kept.size());
    std::size_t slot = image * op.capacity;
    for (const Detection& detection : kept) {
      std::memcpy(&out_boxes[slot * 4], &detection.box, sizeof detection.box);
      out_scores[slot] = detection.score;
      out_classes[slot++] = detection.class_id;
    }
  }
  store(out_boxes, outputs[1]);
  store(out_scores, outputs[2]);
}

/// One set of anchors may serve every image.
batch::Result batch_rule(const batch::Query& q) {
  return q.along({0, 0, q.first_or_shared(2, 3)}, q.axis == 0);
}

const RegisterNativeOp kRegistration(
    {.name = kEfficientNms, .infer = infer, .run = run, .info = {.batch = batch_rule}});

}  // namespace

EfficientNms EfficientNms::from_node(const Node& node) {
  EfficientNms op{.min_score = node.get_float("score_threshold", 0.5F),
                  .max_overlap = node.get_float("iou_threshold", 0.5F),
                  .logits = switch_of(node, "score_activation")};
  if (std::isnan(op.min_score) || op.min_score < 0) {
    fail("score_threshold is {}; expected 0 or more", op.min_score);
  }
  if (std::isnan(op.max_overlap) || op.max_overlap <= 0) {
    fail("iou_threshold is {}; expected more than 0", op.max_overlap);
  }
  const std::int64_t capacity = node.get_int("max_output_boxes", 100);
  if (capacity < 1 || capacity > kMaxOutputBoxes) {
    fail("max_output_boxes is {}; expected 1 to {}", capacity, kMaxOutputBoxes);
  }
  op.capacity = static_cast<int>(capacity);
  if (op.logits) {
    op.min_score = op.min_score >= 1 ? std::numeric_limits<float>::infinity()
                                     : std::log(op.min_score / (1 - op.min_score));
  }
  const std::int64_t background = node.get_int("background_class", -1);
  op.rule = {.coding = switch_of(node, "box_coding") ? BoxCoding::centre : BoxCoding::corners,
             .background = static_cast<int>(
                 std::clamp<std::int64_t>(background, -1, std::numeric_limits<int>::max())),
             .multi_label = true,
             .score_inclusive = true,
             .overlap_inclusive = true,
             .class_agnostic = switch_of(node, "class_agnostic"),
             .max_candidates = kMaxCandidates,
             .clip = false};
  return op;
}

}  // namespace foveal::vision
