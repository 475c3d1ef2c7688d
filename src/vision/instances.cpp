#include "vision/instances.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/builder.h"
#include "graph/native_op.h"
#include "vision/nodes.h"

namespace foveal::vision {
namespace {

void infer_instances(const Node& node, std::span<const Value* const> inputs,
                     std::span<Value> outputs) {
  const Instances op = Instances::from_node(node);
  const auto shape_of = [&](Instances::Input input) {
    return inputs[input]->shape.value_or(Shape{});
  };
  const HeadShape head(shape_of(Instances::kBoxes), table_rows(*inputs[Instances::kTable]),
                       op.columns_first);
  if (op.angle.tensor != kNoValue) head.check(*inputs[Instances::kAngle], op.angle, 1, "angles");
  if (op.rule.points > 0) {
    head.check(*inputs[Instances::kKeypoints], op.keypoints, op.rule.points * op.rule.point_columns,
               "keypoints");
  }
  if (op.rule.masks != MaskKind::none && head.rows > 0) {
    const Shape planes = op.planes_shape(shape_of(Instances::kPlanes), head);
    if (op.rule.masks == MaskKind::prototypes) {
      head.check(*inputs[Instances::kCoefficients], op.coefficients, planes[1], "coefficients");
    }
  }
  outputs[0].dtype = DType::i32;
  outputs[0].shape = {head.images};
}

/// One image's planes, as floats.
struct HostPlanes {
  MaskKind kind = MaskKind::none;
  const float* data = nullptr;
  std::int64_t count = 0;
  Size size{1, 1};
  Columns coefficients;

  /// The plane of the head's row `row`, over `cells`. Past its edge, the edge's value.
  std::vector<float> patch(int row, Rect cells) const {
    std::vector<float> values(std::size_t{1} * cells.width * cells.height);
    const bool mixes = kind == MaskKind::prototypes;
    const int inside = std::min(cells.width, size.width - cells.x);
    for (int y = 0; y < cells.height; ++y) {
      float* out = &values[std::size_t{1} * y * cells.width];
      for (std::int64_t plane = mixes ? 0 : row; plane < (mixes ? count : row + 1); ++plane) {
        const float weight = mixes ? coefficients.at(row, plane) : 1;
        const std::int64_t line = plane * size.height + std::min(cells.y + y, size.height - 1);
        const float* in = data + line * size.width + cells.x;
        for (int x = 0; x < inside; ++x) out[x] += weight * in[x];
      }
      std::fill(out + inside, out + cells.width, out[inside - 1]);
    }
    if (!std::ranges::all_of(values, [](float value) { return is_finite(value); })) {
      fail<NumericError>("the mask of box {} holds a NaN or an infinity", row);
    }
    return values;
  }

  CellBounds bounds(int row, float threshold) const {
    CellBounds found;
    if (kind != MaskKind::picture) return found;
    const std::vector<float> values = patch(row, {0, 0, size.width, size.height});
    for (int cell = 0; cell < size.width * size.height; ++cell) {
      if (values[cell] > threshold) found.add(cell % size.width, cell / size.width);
    }
    return found;
  }

  void draw(int row, const MaskPlace& place, Rect window, float threshold, unsigned* words) const {
    if (window.width == 0) return;
    std::vector<GridTaps> across(window.width);
    std::vector<GridTaps> down(window.height);
    for (int x = 0; x < window.width; ++x) across[x] = place.across(window.x + x);
    for (int y = 0; y < window.height; ++y) down[y] = place.down(window.y + y);
    const Rect cells = cells_under(across.front(), down.front(), across.back(), down.back());
    const std::vector<float> values = patch(row, cells);
    const auto cell = [&, first = values.data()](int x, int y) {
      return first[(y - cells.y) * cells.width + x - cells.x];
    };
    for (int top = 0; top < window.height; top += kBandRows) {
      const int rows = std::min(kBandRows, window.height - top);
      for (const GridTaps& taps : across)
        *words++ = mask_word(taps, &down[top], rows, threshold, cell);
    }
  }
};

/// The operator on the host.
class HostInstances {
 public:
  HostInstances(const Node& node, std::span<const Tensor* const> inputs)
      : op_(Instances::from_node(node)),
        head_(inputs[Instances::kBoxes]->shape(), inputs[Instances::kTable]->shape()[0],
              op_.columns_first),
        canvas_(canvas_size(inputs[Instances::kCanvas]->shape())) {
    for (std::size_t input = Instances::kAngle; input < inputs.size(); ++input) {
      if (inputs[input] != nullptr) floats_.at(input) = convert(*inputs[input], DType::f32);
    }
  }

  /// False if the payload has too little room.
  bool fill(std::int64_t image, const ImageRow& row, std::span<const Detection> found) const {
    const InstanceRule& rule = op_.rule;
    const auto count = static_cast<int>(found.size());
    const HostPlanes planes = planes_of(image);
    const GridAxes axes = axes_of(row, canvas_, planes.size, Sampling::bilinear);
    PayloadHeader header{masks_offset(rule.points, count), row.width, row.height, count, 0};
    std::vector<Instance> instances;
    for (const Detection& one : found) {
      const CellBounds bounds = planes.bounds(one.index, rule.mask_threshold);
      instances.push_back({.box = rule.clip ? clip_box(one.box, row) : one.box,
                           .score = one.score,
                           .class_id = one.class_id,
                           .angle = angle_of(image, one.index),
                           .window = mask_window(rule.masks, row, axes, one.box, bounds),
                           .first_word = header.bytes / 4});
      header.bytes += 4 * words_in(instances.back().window);
    }
    std::memcpy(row.payload, &header, sizeof header);
    if (header.bytes > row.payload_bytes) return false;

    auto* out = reinterpret_cast<std::byte*>(row.payload + kHeaderBytes);
    out = std::ranges::copy(std::as_bytes(std::span(instances)), out).out;
    const std::vector<Keypoint> points = keypoints_of(image, row, found);
    std::ranges::copy(std::as_bytes(std::span(points)), out);
    for (int slot = 0; slot < count; ++slot) {
      planes.draw(found[slot].index, {rule.masks, axes, found[slot].box}, instances[slot].window,
                  rule.mask_threshold,
                  reinterpret_cast<unsigned*>(row.payload) + instances[slot].first_word);
    }
    return true;
  }

 private:
  HostPlanes planes_of(std::int64_t image) const {
    if (op_.rule.masks == MaskKind::none || head_.rows == 0) return {};
    const Tensor& all = floats_[Instances::kPlanes];
    const Shape shape = op_.planes_shape(all.shape(), head_);
    return {op_.rule.masks,
            all.values<const float>().data() + image * shape[1] * shape[2] * shape[3],
            shape[1],
            {static_cast<int>(shape[3]), static_cast<int>(shape[2])},
            head_.read(floats_[Instances::kCoefficients], op_.coefficients, image)};
  }

  float angle_of(std::int64_t image, int row) const {
    const Columns angles = head_.read(floats_[Instances::kAngle], op_.angle, image);
    const float angle = angles.data != nullptr ? angles.at(row) : 0;
    if (!is_finite(angle)) fail<NumericError>("the angle of box {} is {}", row, angle);
    return angle;
  }

  std::vector<Keypoint> keypoints_of(std::int64_t image, const ImageRow& row,
                                     std::span<const Detection> found) const {
    const Columns numbers = head_.read(floats_[Instances::kKeypoints], op_.keypoints, image);
    std::vector<Keypoint> points;
    for (const Detection& one : found) {
      const auto column = [&](int index) { return numbers.at(one.index, index); };
      for (int point = 0; point < op_.rule.points; ++point) {
        points.push_back(decode_keypoint(op_.rule, row, canvas_, point, column));
        if (is_sound(points.back())) continue;
        fail<NumericError>("keypoint {} of box {} holds a NaN or an infinity", point, one.index);
      }
    }
    return points;
  }

  Instances op_;
  HeadShape head_;
  Size canvas_;
  std::array<Tensor, Instances::kPlanes + 1> floats_;
};

void run_instances(const Node& node, std::span<const Tensor* const> inputs,
                   std::span<const Tensor> outputs) {
  const HostInstances op(node, inputs);
  for (std::int64_t image = 0; image < outputs[0].shape()[0]; ++image) {
    const ImageRow row = table_row(*inputs[Instances::kTable], image);
    const std::vector<Detection> found =
        detections_in(inputs[Instances::kDetections]->rows(image, image + 1));
    const bool filled = row.payload != nullptr && op.fill(image, row, found);
    outputs[0].values<std::int32_t>()[image] = filled ? 1 : 0;
  }
}

const RegisterNativeOp kInstances({"Instances", infer_instances, run_instances});

}  // namespace

ValueId Instances::add_to(Graph& graph, ValueId table, ValueId canvas, ValueId detections) const {
  const std::vector<std::int64_t> columns{angle.column, keypoints.column, coefficients.column};
  return GraphBuilder(graph, "foveal")
      .add_native("Instances",
                  {table, canvas, detections, boxes, angle.tensor, keypoints.tensor,
                   coefficients.tensor, planes},
                  {{"columns", columns},
                   {"columns_first", std::int64_t{columns_first}},
                   {"units", static_cast<std::int64_t>(rule.units)},
                   {"clip", std::int64_t{rule.clip}},
                   {"points", std::int64_t{rule.points}},
                   {"point_columns", std::int64_t{rule.point_columns}},
                   {"point_logits", std::int64_t{rule.point_logits}},
                   {"masks", static_cast<std::int64_t>(rule.masks)},
                   {"mask_threshold", rule.mask_threshold}})[0];
}

Instances Instances::from_node(const Node& node) {
  const std::vector<std::int64_t> columns = node.get_ints("columns");
  const auto field = [&](Input input) {
    return Field{node.input(input), static_cast<int>(columns.at(input - kAngle))};
  };
  return {.boxes = node.input(kBoxes),
          .columns_first = node.get_int("columns_first") != 0,
          .angle = field(kAngle),
          .keypoints = field(kKeypoints),
          .coefficients = field(kCoefficients),
          .planes = node.input(kPlanes),
          .rule = {.units = static_cast<BoxUnits>(node.get_int("units")),
                   .clip = node.get_int("clip") != 0,
                   .points = static_cast<int>(node.get_int("points")),
                   .point_columns = static_cast<int>(node.get_int("point_columns")),
                   .point_logits = node.get_int("point_logits") != 0,
                   .masks = static_cast<MaskKind>(node.get_int("masks")),
                   .mask_threshold = node.get_float("mask_threshold")}};
}

Shape Instances::planes_shape(const Shape& shape, const HeadShape& head) const {
  const bool shared = rule.masks == MaskKind::prototypes;
  if (shape.size() >= 3 && element_count(shape) > 0) {
    const Shape planes{head.images, shared ? shape[shape.size() - 3] : head.rows,
                       shape[shape.size() - 2], shape.back()};
    if (element_count(planes) == element_count(shape)) return planes;
  }
  fail("the masks' output is {}; expected {}", shape_text(shape),
       shared ? "prototypes [B,P,h,w]" : fmt::format("a plane for each of {} boxes", head.rows));
}

}  // namespace foveal::vision
