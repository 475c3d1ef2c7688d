#include "vision/resize_map.h"

#include <algorithm>
#include <cstring>

#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/builder.h"
#include "graph/native_op.h"
#include "vision/nodes.h"

namespace foveal::vision {
namespace {

void infer_map(const Node& /*node*/, std::span<const Value* const> inputs,
               std::span<Value> outputs) {
  const std::int64_t images = table_rows(*inputs[ResizeMap::kTable]);
  const Value& grid = *inputs[ResizeMap::kGrid];
  const Shape shape = ResizeMap::grid_shape(grid.shape.value_or(Shape{}));
  if (shape[0] != images || shape[1] * shape[2] * shape[3] == 0) {
    fail("output \"{}\" is {}; expected a map for each of {} images", grid.name, shape_text(shape),
         images);
  }
  outputs[0].dtype = DType::i32;
  outputs[0].shape = {images};
}

/// `grid` is one image's floats [1,C,h,w], and `best` its ArgMax.
void fill_map(const ResizeMap& op, const ImageRow& row, Size canvas, const Tensor& grid,
              const std::int64_t* best) {
  const auto channels = static_cast<int>(grid.shape()[1]);
  const std::int64_t height = grid.shape()[2];
  const std::int64_t width = grid.shape()[3];
  const GridAxes axes =
      axes_of(row, canvas, {static_cast<int>(width), static_cast<int>(height)}, op.rule.sampling);
  const auto cell = [&, numbers = grid.values<const float>().data()](int channel, int x, int y) {
    return numbers[(channel * height + y) * width + x];
  };
  const auto best_at = [&](int x, int y) { return static_cast<int>(best[y * width + x]); };
  unsigned char* out = row.payload + kHeaderBytes;
  const auto put = [&](auto value) {
    std::memcpy(out, &value, sizeof value);
    out += sizeof value;
  };

  std::vector<GridTaps> columns(row.width);
  for (int x = 0; x < row.width; ++x) columns[x] = taps_at(axes.x, x, op.rule.sampling);
  for (int y = 0; y < row.height; ++y) {
    const GridTaps down = taps_at(axes.y, y, op.rule.sampling);
    for (const GridTaps& across : columns) {
      if (op.rule.kind == MapKind::numbers) {
        for (int channel = 0; channel < channels; ++channel) {
          const float number = map_number(across, down, channel, cell);
          if (is_nan(number)) fail<NumericError>("the model's map holds a NaN");
          put(number);
        }
        continue;
      }
      int id = map_class(op.rule, across, down, channels, cell, best_at);
      if (id == kBadClass) {
        if (op.rule.kind == MapKind::scores) fail<NumericError>("the model's scores hold a NaN");
        fail("the model's map holds {}, which is none of its class ids; see output.holds",
             cell(0, across.first, down.first));
      }
      if (!op.wanted.empty() && !std::ranges::binary_search(op.wanted, id)) id = kNoClass;
      op.rule.wide ? put(id) : put(static_cast<unsigned char>(id));
    }
  }
}

void run_map(const Node& node, std::span<const Tensor* const> inputs,
             std::span<const Tensor> outputs) {
  const ResizeMap op = ResizeMap::from_node(node);
  const Shape shape = ResizeMap::grid_shape(inputs[ResizeMap::kGrid]->shape());
  const Tensor grids = convert(*inputs[ResizeMap::kGrid], DType::f32).reshaped(shape);
  for (std::int64_t image = 0; image < shape[0]; ++image) {
    const ImageRow row = table_row(*inputs[ResizeMap::kTable], image);
    const std::int64_t pixels = std::int64_t{row.width} * row.height;
    const PayloadHeader header{
        kHeaderBytes + pixels * op.rule.pixel_bytes(static_cast<int>(shape[1])), row.width,
        row.height, 0, 0};
    const bool fits = header.bytes <= row.payload_bytes;
    outputs[0].values<std::int32_t>()[image] = fits ? 1 : 0;
    if (row.payload != nullptr) std::memcpy(row.payload, &header, sizeof header);
    if (!fits) continue;
    const std::int64_t* best = nullptr;
    if (node.input(ResizeMap::kBest) != kNoValue) {
      best = inputs[ResizeMap::kBest]->rows(image, image + 1).values<const std::int64_t>().data();
    }
    fill_map(op, row, canvas_size(inputs[ResizeMap::kCanvas]->shape()),
             grids.rows(image, image + 1), best);
  }
}

const RegisterNativeOp kResizeMap({"ResizeMap", infer_map, run_map});

}  // namespace

ValueId ResizeMap::add_to(Graph& graph, ValueId table, ValueId canvas, ValueId grid,
                          int channels) const {
  GraphBuilder make(graph, "foveal");
  std::vector inputs{table, canvas, grid};
  if (rule.kind == MapKind::scores && channels > 1) {
    inputs.push_back(
        make.add("ArgMax", {grid}, {{"axis", std::int64_t{1}}, {"keepdims", std::int64_t{0}}}));
  }
  Attributes attributes{{"kind", static_cast<std::int64_t>(rule.kind)},
                        {"sampling", static_cast<std::int64_t>(rule.sampling)},
                        {"threshold", rule.threshold},
                        {"wide", std::int64_t{rule.wide}}};
  if (!wanted.empty()) attributes["wanted"] = wanted;
  return make.add_native("ResizeMap", inputs, attributes)[0];
}

ResizeMap ResizeMap::from_node(const Node& node) {
  return {{.kind = static_cast<MapKind>(node.get_int("kind")),
           .sampling = static_cast<Sampling>(node.get_int("sampling")),
           .threshold = node.get_float("threshold"),
           .wide = node.get_int("wide") != 0},
          node.get_ints("wanted")};
}

Shape ResizeMap::grid_shape(Shape shape) {
  if (shape.size() == 3) shape.insert(shape.begin() + 1, 1);
  if (shape.size() != 4) fail("a tensor of shape {} is no map", shape_text(shape));
  return shape;
}

}  // namespace foveal::vision
