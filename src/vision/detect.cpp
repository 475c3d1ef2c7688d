#include "vision/detect.h"

#include <algorithm>
#include <array>
#include <limits>
#include <type_traits>
#include <vector>

#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/builder.h"
#include "graph/native_op.h"
#include "vision/candidates.h"
#include "vision/nodes.h"

namespace foveal::vision {
namespace {

void infer(const Node& node, std::span<const Value* const> inputs, std::span<Value> outputs) {
  const Detect op = Detect::from_node(node);
  const std::int64_t images = table_rows(*inputs[Detect::kTable]);
  const Size canvas = canvas_size(inputs[Detect::kCanvas]->shape.value_or(Shape{}));
  const Shape box_shape = inputs[Detect::kBoxes]->shape.value_or(Shape{});
  const HeadShape head(box_shape, images, op.columns_first);
  const std::int64_t rows = head.rows;
  const auto check = [&](Detect::Input input, Field field, int count, std::string_view role) {
    return field.tensor == kNoValue ? 0 : head.check(*inputs[input], field, count, role);
  };
  check(Detect::kBoxes, op.boxes, 4, "corners");
  check(Detect::kObjectness, op.objectness, 1, "objectness");
  check(Detect::kClassIds, op.class_ids, 1, "classes");
  check(Detect::kAngle, op.angle, 1, "angles");
  const std::int64_t columns = check(Detect::kScores, op.scores, std::max(op.classes, 1), "scores");
  if (rows * columns > std::numeric_limits<int>::max()) {
    fail("{} boxes of {} columns are past the limit of 2^31 scores an image", rows, columns);
  }
  if (is_on_grid(op.rule.coding) && images > 0 && rows != rows_of(op.rule.grid, canvas)) {
    fail("the head {} has {} boxes, but the recipe's grid has {} at {}x{}", shape_text(box_shape),
         rows, rows_of(op.rule.grid, canvas), canvas.width, canvas.height);
  }
  outputs[0].dtype = DType::i32;
  outputs[0].shape = {images, op.output_rows(), kDetectionWords};
}

/// The head's tensors as floats, each converted once however many fields it holds.
class HostHead {
 public:
  HostHead(const Detect& op, std::span<const Tensor* const> inputs)
      : op_(op),
        head_(inputs[Detect::kBoxes]->shape(), inputs[Detect::kTable]->shape()[0],
              op.columns_first) {
    for (std::size_t input = Detect::kBoxes; input < inputs.size(); ++input) {
      if (inputs[input] == nullptr) continue;
      const bool shared = input > Detect::kBoxes &&
                          inputs[input]->data() == inputs[Detect::kBoxes]->data() &&
                          inputs[input]->size() == inputs[Detect::kBoxes]->size();
      floats_.at(input) = shared ? floats_[Detect::kBoxes] : convert(*inputs[input], DType::f32);
    }
  }

  std::vector<Detection> detect(std::int64_t image, const ImageRow& row, Size canvas) const {
    if (head_.rows == 0 || row.max_detections <= 0) return {};
    const auto field = [&](Detect::Input input, Field place) {
      return head_.read(floats_[input], place, image);
    };
    const auto score_columns = static_cast<int>(
        head_.columns_in(static_cast<std::int64_t>(floats_[Detect::kScores].size())));
    const Scores scores{field(Detect::kScores, op_.scores),
                        field(Detect::kObjectness, op_.objectness), static_cast<int>(head_.rows),
                        op_.classes > 0 ? op_.classes : score_columns - op_.scores.column};
    const Columns boxes = field(Detect::kBoxes, op_.boxes);
    const Columns ids = field(Detect::kClassIds, op_.class_ids);
    Decoding rule = op_.rule;
    const auto class_of = [&](const Candidate& one) {
      return rule.class_offset + (ids.data == nullptr ? one.column : class_from(ids.at(one.row)));
    };
    const auto decode = [&](const Candidate& from, Detection& to) {
      to.box = decode_box(rule, row, canvas, from.row, boxes.corners(from.row));
      to.class_id = class_of(from);
    };

    std::vector<Candidate> candidates =
        find_candidates(rule, scores, row.min_score, [&](const Candidate& one) {
          return op_.wanted.empty() || std::ranges::binary_search(op_.wanted, class_of(one));
        });
    const int limit = std::min(row.max_detections, op_.capacity);
    if (op_.suppresses_rotated()) {
      const Columns angles = field(Detect::kAngle, op_.angle);
      candidates =
          suppress_rotated(rule, candidates, row.max_overlap, limit, [&](const Candidate& one) {
            Detection found{};
            decode(one, found);
            return rotated_contender(rule, row, found, angles.at(one.row), 0);
          });
      rule.suppression = Suppression::none;
    }
    return suppress(rule, candidates, row.max_overlap, limit, decode);
  }

 private:
  const Detect& op_;
  HeadShape head_;
  std::array<Tensor, Detect::kAngle + 1> floats_;
};

void run(const Node& node, std::span<const Tensor* const> inputs, std::span<const Tensor> outputs) {
  const Detect op = Detect::from_node(node);
  const HostHead head(op, inputs);
  const Size canvas = canvas_size(inputs[Detect::kCanvas]->shape());
  auto* out = static_cast<std::byte*>(outputs[0].data());
  for (std::int64_t image = 0; image < outputs[0].shape()[0]; ++image) {
    const ImageRow row = table_row(*inputs[Detect::kTable], image);
    std::vector<Detection> found = head.detect(image, row, canvas);
    const auto count = static_cast<int>(found.size());
    found.resize(op.capacity);
    for (Detection& detection : found) {
      detection.count = count;
      if (op.rule.clip) detection.box = clip_box(detection.box, row);
    }
    out = std::ranges::copy(std::as_bytes(std::span(found)), out).out;
    if (!op.dense_boxes) continue;
    std::vector<Corners> boxes(round_up(op.capacity, 2));
    std::ranges::transform(found, boxes.begin(), &Detection::box);
    out = std::ranges::copy(std::as_bytes(std::span(boxes)), out).out;
  }
}

const RegisterNativeOp kDetect({"Detect", infer, run});

}  // namespace

ValueId Detect::add_to(Graph& graph, ValueId table, ValueId canvas) const {
  if (rule.multi_label && rule.activation == Activation::softmax) {
    fail("softmax gives a box one class, so it cannot go with multi_label");
  }
  std::vector<float> members;
  for_each_member(rule, [&](const char* /*name*/, auto member) {
    members.push_back(static_cast<float>(member));
  });
  const std::vector<std::int64_t> columns{boxes.column, scores.column, objectness.column,
                                          class_ids.column, angle.column};
  Attributes attributes{{"columns", columns},
                        {"classes", std::int64_t{classes}},
                        {"columns_first", std::int64_t{columns_first ? 1 : 0}},
                        {"rule", members},
                        {"dense_boxes", std::int64_t{dense_boxes ? 1 : 0}},
                        {"capacity", std::int64_t{capacity}}};
  if (!wanted.empty()) attributes["wanted"] = wanted;
  std::vector inputs{table,           canvas, boxes.tensor, scores.tensor, objectness.tensor,
                     class_ids.tensor};
  if (suppresses_rotated()) inputs.push_back(angle.tensor);
  return GraphBuilder(graph, "foveal").add_native("Detect", inputs, attributes)[0];
}

Detect Detect::from_node(const Node& node) {
  const std::vector<std::int64_t> columns = node.get_ints("columns");
  const auto field = [&](Input input) {
    return Field{node.input(input), static_cast<int>(columns.at(input - kBoxes))};
  };
  Detect op{.boxes = field(kBoxes),
            .scores = field(kScores),
            .objectness = field(kObjectness),
            .class_ids = field(kClassIds),
            .angle = field(kAngle),
            .classes = static_cast<int>(node.get_int("classes")),
            .columns_first = node.get_int("columns_first") != 0,
            .wanted = node.get_ints("wanted"),
            .capacity = static_cast<int>(node.get_int("capacity")),
            .dense_boxes = node.get_int("dense_boxes") != 0};
  const std::vector<float> members = node.get_floats("rule");
  std::size_t next = 0;
  for_each_member(op.rule, [&](const char* /*name*/, auto& member) {
    member = static_cast<std::remove_reference_t<decltype(member)>>(members.at(next++));
  });
  return op;
}

}  // namespace foveal::vision
