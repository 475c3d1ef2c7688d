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

/// Checks that a tensor is [images, rows, columns] and has `needed` columns; returns how many.
std::int64_t check_field(const Detect& op, const Value& value, std::int64_t images,
                         std::int64_t rows, std::int64_t needed, std::string_view role) {
  const Shape shape = value.shape.value_or(Shape{});
  const std::int64_t count = element_count(shape);
  if (images * rows == 0 && count == 0) return needed;
  const std::int64_t columns = images * rows == 0 ? 0 : count / (images * rows);
  const bool on_its_axis =
      columns == 1 ||
      (shape.size() > 1 && shape[op.columns_first ? 1 : shape.size() - 1] == columns);
  if (columns < needed || columns * images * rows != count || !on_its_axis) {
    fail("output \"{}\" is {}, which does not hold the {} of {} boxes in {} or more columns",
         value.name, shape_text(shape), role, rows, needed);
  }
  return columns;
}

void infer(const Node& node, std::span<const Value* const> inputs, std::span<Value> outputs) {
  const Detect op = Detect::from_node(node);
  const std::int64_t images = table_rows(*inputs[Detect::kTable]);
  const Size canvas = canvas_size(inputs[Detect::kCanvas]->shape.value_or(Shape{}));
  const Shape box_shape = inputs[Detect::kBoxes]->shape.value_or(Shape{});
  const std::int64_t rows = op.rows_in(box_shape, images);
  const auto check = [&](Detect::Input input, int needed, std::string_view role) {
    if (node.input(input) == kNoValue) return std::int64_t{0};
    return check_field(op, *inputs[input], images, rows, needed, role);
  };
  check(Detect::kBoxes, op.boxes.column + 4, "corners");
  check(Detect::kObjectness, op.objectness.column + 1, "objectness");
  check(Detect::kClassIds, op.class_ids.column + 1, "classes");
  const std::int64_t columns =
      check(Detect::kScores, op.scores.column + std::max(op.classes, 1), "scores");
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
        images_(inputs[Detect::kTable]->shape()[0]),
        rows_(op.rows_in(inputs[Detect::kBoxes]->shape(), images_)) {
    for (std::size_t input = Detect::kBoxes; input < inputs.size(); ++input) {
      if (inputs[input] == nullptr) continue;
      const bool shared = input > Detect::kBoxes &&
                          inputs[input]->data() == inputs[Detect::kBoxes]->data() &&
                          inputs[input]->size() == inputs[Detect::kBoxes]->size();
      floats_.at(input) = shared ? floats_[Detect::kBoxes] : convert(*inputs[input], DType::f32);
    }
  }

  std::vector<Detection> detect(std::int64_t image, const ImageRow& row, Size canvas) const {
    if (rows_ == 0 || row.max_detections <= 0) return {};
    const Scores scores{field(Detect::kScores, op_.scores, image),
                        field(Detect::kObjectness, op_.objectness, image), static_cast<int>(rows_),
                        op_.classes > 0
                            ? op_.classes
                            : static_cast<int>(width(Detect::kScores)) - op_.scores.column};
    const Columns boxes = field(Detect::kBoxes, op_.boxes, image);
    const Columns ids = field(Detect::kClassIds, op_.class_ids, image);
    const Decoding& rule = op_.rule;
    return suppress(
        rule, find_candidates(rule, scores, row.min_score), row.max_overlap,
        std::min(row.max_detections, op_.capacity), [&](const Candidate& from, Detection& to) {
          to.box = decode_box(rule, row, canvas, from.row, boxes.corners(from.row));
          to.class_id = rule.class_offset +
                        (ids.data == nullptr ? from.column : class_from(ids.at(from.row)));
        });
  }

 private:
  std::int64_t width(Detect::Input input) const {
    return static_cast<std::int64_t>(floats_[input].size()) / (images_ * rows_);
  }

  Columns field(Detect::Input input, Field place, std::int64_t image) const {
    if (place.tensor == kNoValue) return {};
    const float* data = floats_[input].values<const float>().data() + image * rows_ * width(input);
    if (op_.columns_first) return {data + place.column * rows_, 1, rows_};
    return {data + place.column, width(input), 1};
  }

  const Detect& op_;
  std::int64_t images_;
  std::int64_t rows_;
  std::array<Tensor, Detect::kClassIds + 1> floats_;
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
                                          class_ids.column};
  return GraphBuilder(graph, "foveal")
      .add_native("Detect",
                  {table, canvas, boxes.tensor, scores.tensor, objectness.tensor, class_ids.tensor},
                  {{"columns", columns},
                   {"classes", std::int64_t{classes}},
                   {"columns_first", std::int64_t{columns_first ? 1 : 0}},
                   {"rule", members},
                   {"dense_boxes", std::int64_t{dense_boxes ? 1 : 0}},
                   {"capacity", std::int64_t{capacity}}})[0];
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
            .classes = static_cast<int>(node.get_int("classes")),
            .columns_first = node.get_int("columns_first") != 0,
            .capacity = static_cast<int>(node.get_int("capacity")),
            .dense_boxes = node.get_int("dense_boxes") != 0};
  const std::vector<float> members = node.get_floats("rule");
  std::size_t next = 0;
  for_each_member(op.rule, [&](const char* /*name*/, auto& member) {
    member = static_cast<std::remove_reference_t<decltype(member)>>(members.at(next++));
  });
  return op;
}

std::int64_t Detect::rows_in(const Shape& box_shape, std::int64_t images) const {
  if (box_shape.size() < 2) fail("a tensor of shape {} holds no boxes", shape_text(box_shape));
  const std::int64_t columns = columns_first ? box_shape[1] : box_shape.back();
  return images * columns == 0 ? 0 : element_count(box_shape) / (images * columns);
}

}  // namespace foveal::vision
