#include "vision/crops.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <string>
#include <utility>

#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/builder.h"
#include "graph/native_op.h"
#include "vision/nodes.h"

namespace foveal::vision {
namespace {

using Values = std::span<const Value* const>;
using Tensors = std::span<const Tensor* const>;

template <class Row>
Row load(const Tensor& tensor, std::int64_t index) {
  Row row{};
  std::memcpy(&row, static_cast<const std::byte*>(tensor.data()) + index * sizeof row, sizeof row);
  return row;
}

template <class Row>
void store(const Tensor& tensor, std::int64_t index, const Row& row) {
  std::memcpy(static_cast<std::byte*>(tensor.data()) + index * sizeof row, &row, sizeof row);
}

void set_type(Value& value, DType dtype, Shape shape) {
  value.dtype = dtype;
  value.shape = std::move(shape);
}

void infer_place_crops(const Node& /*node*/, Values inputs, std::span<Value> outputs) {
  const std::int64_t rows = table_rows(*inputs[0]);
  set_type(outputs[0], DType::i32, {rows, kImageRowWords});
  set_type(outputs[1], DType::i32, {rows});
}

void run_place_crops(const Node& node, Tensors inputs, std::span<const Tensor> outputs) {
  const CropRule rule = crop_rule_of(node);
  const Size canvas = canvas_size(inputs[1]->shape());
  for (std::int64_t index = 0; index < inputs[0]->shape()[0]; ++index) {
    const PlacedCrop crop = place_crop(load<CropRequest>(*inputs[0], index), rule, canvas);
    store(outputs[0], index, crop.row);
    store(outputs[1], index, std::int32_t{crop.valid});
  }
}

void infer_find_points(const Node& node, Values inputs, std::span<Value> outputs) {
  const std::int64_t images = table_rows(*inputs[kPointsTable]);
  const Size canvas = canvas_size(inputs[kPointsCanvas]->shape.value_or(Shape{}));
  const Shape expected{images, rows_of(points_grid_of(node), canvas),
                       std::int64_t{2} * kFacePoints};
  const Shape head = inputs[kPointsHead]->shape.value_or(Shape{});
  if (element_count(head) != element_count(expected)) {
    fail("the face points have the shape {}, expected {}", shape_text(head), shape_text(expected));
  }
  const std::int64_t capacity = inputs[kPointsDetections]->shape.value_or(Shape{}).at(1);
  set_type(outputs[0], DType::i32, {images, capacity, kFaceWords});
}

void run_find_points(const Node& node, Tensors inputs, std::span<const Tensor> outputs) {
  const Grid grid = points_grid_of(node);
  const Size canvas = canvas_size(inputs[kPointsCanvas]->shape());
  const Tensor head = convert(*inputs[kPointsHead], DType::f32);
  const auto numbers = head.values<const float>();
  const Shape& shape = outputs[0].shape();
  for (std::int64_t image = 0; image < shape[0]; ++image) {
    const auto row = load<ImageRow>(*inputs[kPointsTable], image);
    for (std::int64_t slot = 0; slot < shape[1]; ++slot) {
      const auto detection = load<Detection>(*inputs[kPointsDetections], image * shape[1] + slot);
      const std::int64_t first =
          (image * rows_of(grid, canvas) + detection.index) * 2 * kFacePoints;
      const auto offset = [&](int index) { return numbers[first + index]; };
      store(
          outputs[0], image * shape[1] + slot,
          slot < detection.count ? find_points(detection, row, grid, canvas, offset) : FoundFace{});
    }
  }
}

void infer_normalize(const Node& /*node*/, Values inputs, std::span<Value> outputs) {
  const Shape shape = inputs[0]->shape.value_or(Shape{});
  const auto row = std::span(shape).subspan(std::min<std::size_t>(shape.size(), 1));
  if (row.empty() || std::ranges::count_if(row, [](auto size) { return size != 1; }) > 1) {
    fail("the output \"{}\" has the shape {}, expected a vector for each crop", inputs[0]->name,
         shape_text(shape));
  }
  set_type(outputs[0], DType::f32, {shape[0], element_count(row)});
}

void run_normalize(const Node& /*node*/, Tensors inputs, std::span<const Tensor> outputs) {
  const Tensor vectors = convert(*inputs[0], DType::f32).reshaped(outputs[0].shape());
  for (std::int64_t index = 0; index < vectors.shape()[0]; ++index) {
    const auto row = vectors.rows(index, index + 1).values<const float>();
    float squares = 0;
    for (const float value : row) squares += value * value;
    if (!is_finite(squares)) fail<NumericError>("the model gave a vector with NaN or infinity");
    std::ranges::transform(row, outputs[0].rows(index, index + 1).values<float>().begin(),
                           [scale = unit_scale(squares)](float value) { return value * scale; });
  }
}

const RegisterNativeOp kPlaceCrops({"PlaceCrops", infer_place_crops, run_place_crops});
const RegisterNativeOp kFindPoints({"FindPoints", infer_find_points, run_find_points});
const RegisterNativeOp kNormalize({"Normalize", infer_normalize, run_normalize});

}  // namespace

ValueId add_place_crops(Graph& graph, ValueId table, ValueId canvas, CropRule rule) {
  const ValueId requests = graph.add_value(Value(graph[table]));
  std::ranges::replace(graph.inputs, table, requests);
  graph[table] = {.name = "foveal/crops"};
  const Attributes attributes{{"shape", static_cast<std::int64_t>(rule.shape)},
                              {"margin", rule.margin},
                              {"fit", static_cast<std::int64_t>(rule.fit)},
                              {"mode", static_cast<std::int64_t>(rule.centre_crop.mode)},
                              {"width", std::int64_t{rule.centre_crop.size.width}},
                              {"height", std::int64_t{rule.centre_crop.size.height}},
                              {"rounds_down", std::int64_t{rule.centre_crop.rounds_down}}};
  const ValueId valid = graph.add_value({.name = "foveal/valid"});
  GraphBuilder make(graph, "foveal", GraphBuilder::Place::front);
  make.insert({.op = "PlaceCrops",
               .domain = std::string(kNativeDomain),
               .opset = 1,
               .name = "foveal/PlaceCrops",
               .inputs = {requests, canvas},
               .outputs = {table, valid},
               .attributes = attributes});
  return valid;
}

CropRule crop_rule_of(const Node& node) {
  const Size size{static_cast<int>(node.get_int("width")),
                  static_cast<int>(node.get_int("height"))};
  return {static_cast<CropShape>(node.get_int("shape")),
          node.get_float("margin"),
          static_cast<CropFit>(node.get_int("fit")),
          {static_cast<CropMode>(node.get_int("mode")), size, node.get_int("rounds_down") != 0}};
}

ValueId add_find_points(Graph& graph, ValueId table, ValueId canvas, ValueId detections,
                        ValueId head, Grid grid) {
  const Attributes attributes{{"first_stride", std::int64_t{grid.first_stride}},
                              {"levels", std::int64_t{grid.levels}},
                              {"anchors", std::int64_t{grid.anchors}}};
  return GraphBuilder(graph, "foveal")
      .add_native("FindPoints", {table, canvas, detections, head}, attributes)[0];
}

Grid points_grid_of(const Node& node) {
  return {static_cast<int>(node.get_int("first_stride")), static_cast<int>(node.get_int("levels")),
          static_cast<int>(node.get_int("anchors"))};
}

ValueId add_normalize(Graph& graph, ValueId vectors) {
  return GraphBuilder(graph, "foveal").add_native("Normalize", {vectors}, {})[0];
}

}  // namespace foveal::vision
