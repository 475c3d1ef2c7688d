#include "tasks/image_input.h"

#include <algorithm>
#include <string>
#include <utility>

#include "backends/cpu/cpu_backend.h"
#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/builder.h"
#include "graph/inference.h"
#include "graph/onnx_io.h"
#include "tasks/metadata.h"
#include "tasks/side_inputs.h"

namespace foveal {
namespace {

using vision::Layout;
using vision::Size;

constexpr int kUsualSide = 640;
constexpr std::int64_t kLongestSide = 1 << 16;

std::int64_t height_axis(Layout layout) {
  return (vision::has_batch_axis(layout) ? 1 : 0) + (vision::is_planar(layout) ? 1 : 0);
}

std::optional<ImageInput> as_image_input(const Value& value) {
  const Shape shape = value.shape.value_or(Shape{});
  const DType dtype = value.dtype.value_or(DType::boolean);
  if (shape.size() != 3 && shape.size() != 4) return std::nullopt;
  if (dtype != DType::f32 && dtype != DType::f16 && dtype != DType::u8) return std::nullopt;
  const bool batched = shape.size() == 4;
  const std::int64_t first = shape[batched ? 1 : 0];
  const auto input = [&](bool planar, int channels) {
    ImageInput result{.layout = batched ? (planar ? Layout::nchw : Layout::nhwc)
                                        : (planar ? Layout::chw : Layout::hwc),
                      .dtype = dtype,
                      .channels = channels};
    result.size = result.size_in(shape);
    return result;
  };
  if (first == 3 || shape.back() == 3) return input(first == 3, 3);
  if (batched && (first == 1 || shape.back() == 1)) return input(first == 1, 1);
  // Some exports leave even the channels symbolic.
  if (batched && first < 0) return input(true, 3);
  return std::nullopt;
}

bool is_mask(const Value& value) { return side_input_of(value) == SideInput::mask; }

Size metadata_size(const Graph& graph) {
  const std::vector<double> sides = metadata_numbers(graph.metadata, "imgsz");
  if (sides.empty()) return {kUsualSide, kUsualSide};
  const auto is_side = [](double side) { return side >= 1 && side <= kLongestSide; };
  if (sides.size() > 2 || !std::ranges::all_of(sides, is_side)) {
    fail("metadata \"imgsz\" is not [height, width], each 1 to {}", kLongestSide);
  }
  return {static_cast<int>(sides.back()), static_cast<int>(sides.front())};
}

/// Each of `sizes`, or where that is negative the matching axis of `tensor`'s shape. The nodes mean
/// the same in every opset from 9 on.
ValueId shape_from(GraphBuilder& make, ValueId tensor, const Shape& axes, const Shape& sizes) {
  const ValueId shape = make.add("Shape", {tensor});
  std::vector<ValueId> parts;
  parts.reserve(axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    parts.push_back(sizes[i] >= 0 ? make.ints({sizes[i]})
                                  : make.add("Gather", {shape, make.ints({axes[i]})}));
  }
  return make.add("Concat", std::move(parts), {{"axis", std::int64_t{0}}});
}

}  // namespace

Size ImageInput::size_in(const Shape& shape) const {
  const auto side = [&](std::int64_t axis) {
    if (shape.at(axis) > kLongestSide) {
      fail("an input of {} is past the limit of {} pixels a side", shape_text(shape), kLongestSide);
    }
    return static_cast<int>(std::max<std::int64_t>(shape[axis], 0));
  };
  return {side(height_axis(layout) + 1), side(height_axis(layout))};
}

std::optional<ImageInput> find_image_input(const Graph& graph) {
  for (std::size_t index = 0; index < graph.inputs.size(); ++index) {
    const Value& value = graph[graph.inputs[index]];
    if (std::optional<ImageInput> input = as_image_input(value); input && !is_mask(value)) {
      input->index = index;
      return input;
    }
  }
  return std::nullopt;
}

ImageInput require_image_input(const Graph& graph) {
  if (const std::optional<ImageInput> input = find_image_input(graph)) return *input;
  std::vector<std::string> inputs;
  inputs.reserve(graph.inputs.size());
  for (const ValueId id : graph.inputs) {
    const Value& value = graph[id];
    inputs.push_back(fmt::format("\"{}\" is {} {}", value.name,
                                 name_of(value.dtype.value_or(DType::f32)),
                                 shape_text(value.shape.value_or(Shape{}))));
  }
  fail<Unsupported>(
      "no input takes a picture (float32, float16 or uint8, with 1 or 3 channels): {}",
      fmt::join(inputs, ", "));
}

const ShapeRange* profile_of(const Model& model, const ImageInput& input) {
  const Graph& graph = model.graph();
  const auto found = model.options().shapes.find(graph[graph.inputs[input.index]].name);
  return found != model.options().shapes.end() ? &found->second : nullptr;
}

Size usual_canvas(const Model& model, const ImageInput& input, const Preprocessing& preprocessing) {
  if (input.size.width > 0 && input.size.height > 0) return input.size;
  const ShapeRange* profile = profile_of(model, input);
  const bool by_profile = profile != nullptr && !preprocessing.size_is_asked;
  Size wanted = by_profile ? input.size_in(profile->opt) : preprocessing.size;
  if (wanted.width == 0) wanted = metadata_size(model.graph());
  const auto side = [&](int fixed, int open) {
    return fixed > 0 ? fixed : static_cast<int>(round_up(open, preprocessing.multiple));
  };
  return {side(input.size.width, wanted.width), side(input.size.height, wanted.height)};
}

std::vector<Shape> row_shapes(const Graph& graph, const ImageInput& input, Size canvas) {
  std::vector<Shape> shapes;
  for (const ValueId id : graph.inputs) {
    const Value& value = graph[id];
    const Shape declared = value.shape.value_or(Shape{});
    Shape shape{canvas.height, canvas.width};
    if (shapes.size() == input.index) {
      shape.insert(vision::is_planar(input.layout) ? shape.begin() : shape.end(), input.channels);
      if (vision::has_batch_axis(input.layout)) shape.insert(shape.begin(), 1);
    } else if (is_mask(value)) {
      shape = {1, declared[1] > 0 ? declared[1] : canvas.height,
               declared[2] > 0 ? declared[2] : canvas.width};
    } else if (side_input_of(value)) {
      shape = {1, 2};
    } else {
      fail<Unsupported>(
          "input \"{}\" is not a picture, its mask, its size or its scale, so only Engine and "
          "`foveal run` can run this model",
          value.name);
    }
    shapes.push_back(std::move(shape));
  }
  return shapes;
}

Graph specialize_for(const Graph& graph, const ImageInput& input, Size canvas) {
  std::vector<Shape> shapes = row_shapes(graph, input, canvas);
  for (std::size_t index = 0; index < shapes.size(); ++index) {
    const Shape declared = graph[graph.inputs[index]].shape.value_or(Shape{});
    if (!declared.empty()) shapes[index][0] = std::max(shapes[index][0], declared[0]);
  }
  return specialize(graph, shapes, cpu::evaluate);
}

void compute_inputs(Graph& graph, const ImageInput& input, const vision::Preprocess& op,
                    ValueId table, ValueId canvas) {
  const ValueId picture = graph.inputs[input.index];
  const std::int64_t height = height_axis(input.layout);
  const std::int64_t batch = vision::has_batch_axis(input.layout) ? -1 : 1;
  GraphBuilder make(graph, "foveal", GraphBuilder::Place::front);
  make.insert(op.to_node(table, canvas, picture));
  for (const ValueId id : std::exchange(graph.inputs, {})) {
    const Value declared = std::exchange(graph[id], {.name = graph[id].name});
    if (id == picture) continue;
    const DType dtype = declared.dtype.value_or(DType::i64);
    const Shape shape = declared.shape.value_or(Shape{});
    ValueId row = kNoValue;
    ValueId size = kNoValue;
    if (is_mask(declared)) {
      row = make.constant(convert(make_tensor<std::int64_t>({1}), dtype));
      size = shape_from(make, picture, {0, height, height + 1}, {batch, shape[1], shape[2]});
    } else {
      const std::optional<SideInput> kind = side_input_of(declared);
      const Shape axes =
          kind == SideInput::width_height ? Shape{height + 1, height} : Shape{height, height + 1};
      const ValueId sides =
          kind == SideInput::scale ? make.ints({1, 1}) : shape_from(make, picture, axes, {-1, -1});
      row = make.add("Cast", {sides}, {{"to", onnx_type(dtype)}});
      size = shape_from(make, picture, {0, 0}, {batch, 2});
    }
    make.insert({.op = "Expand", .opset = make.opset(), .inputs = {row, size}, .outputs = {id}});
  }
}

bool takes_mask(const Graph& graph) {
  return std::ranges::any_of(graph.inputs, [&](ValueId id) { return is_mask(graph[id]); });
}

}  // namespace foveal
