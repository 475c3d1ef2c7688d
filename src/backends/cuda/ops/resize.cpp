// Resize, and Upsample, its name before opset 10.
#include "backends/cuda/ops/resize.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "backends/cuda/ops/axes.h"
#include "backends/cuda/ops/reduce.h"
#include "backends/cuda/plan/placement.h"
#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

// As in resize.cuh.
enum class Mode : std::uint8_t { nearest, linear, wide_linear, cubic };
enum class Rounding : std::uint8_t { prefer_floor, prefer_ceil, floor, ceil };

/// Output position i reads the input at (i + shift) * numerator / denominator + origin.
struct Mapping {
  bool resized = false;
  float scale = 1;
  float shift = 0;
  float numerator = 1;
  float denominator = 1;
  float origin = 0;
  Rounding rounding = Rounding::floor;
};

std::string transform_of(const Node& node) {
  return node.get_string("coordinate_transformation_mode",
                         node.opset < 11 ? "asymmetric" : "half_pixel");
}

Mode mode_of(const Node& node) {
  const std::string mode = node.get_string("mode", "nearest");
  if (mode == "nearest") return Mode::nearest;
  if (mode == "cubic") return Mode::cubic;
  if (mode != "linear")
    fail<Unsupported>("mode is \"{}\", expected nearest, linear or cubic", mode);
  return node.get_int("antialias", 0) != 0 ? Mode::wide_linear : Mode::linear;
}

Rounding rounding_of(const Node& node, float scale) {
  if (node.opset < 11) return scale < 1 ? Rounding::ceil : Rounding::floor;
  const std::string name = node.get_string("nearest_mode", "round_prefer_floor");
  if (name == "round_prefer_floor") return Rounding::prefer_floor;
  if (name == "round_prefer_ceil") return Rounding::prefer_ceil;
  if (name == "floor") return Rounding::floor;
  if (name == "ceil") return Rounding::ceil;
  fail<Unsupported>("nearest_mode \"{}\" is not known", name);
}

struct Resizing {
  const Node& node;
  const Shape& in;
  const Shape& out;
  /// An input's numbers. Empty if it is left out.
  std::function<std::vector<float>(std::size_t)> floats_at;
};

/// A scale for each of `axes`, from the node's scales or else its sizes.
std::vector<float> read_scales(const Resizing& resizing, const std::vector<int>& axes) {
  const auto& [node, in, out, floats_at] = resizing;
  std::vector<float> scales =
      node.has("scales") ? node.get_floats("scales") : floats_at(node.opset < 11 ? 1 : 2);
  const bool from_sizes = scales.empty();
  if (from_sizes) scales = floats_at(3);
  if (scales.size() != axes.size()) {
    fail("there are {} scales or sizes for {} axes", scales.size(), axes.size());
  }
  if (!from_sizes) return scales;
  for (std::size_t index = 0; index < axes.size(); ++index) {
    scales[index] /= static_cast<float>(in[axes[index]]);
  }
  const std::string policy = node.get_string("keep_aspect_ratio_policy", "stretch");
  if (policy != "stretch") {
    scales.assign(scales.size(),
                  policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales));
  }
  return scales;
}

/// `start` and `end` are the region of interest, as fractions of the axis.
Mapping map_axis(const std::string& transform, float in, float out, float scale, float start,
                 float end) {
  Mapping mapping{.resized = scale != 1 || in != out || start != 0 || end != 1,
                  .scale = scale,
                  .denominator = scale};
  if (transform == "align_corners" || transform == "tf_crop_and_resize") {
    const bool centres = out == 1 && transform != "align_corners";
    mapping.numerator = (end - start) * (in - 1);
    mapping.denominator = std::max(out - 1, 1.0F);
    mapping.origin = (centres ? (start + end) / 2 : start) * (in - 1);
  } else if (transform == "pytorch_half_pixel" && out == 1) {
    mapping.numerator = 0;
  } else if (transform == "half_pixel" || transform == "pytorch_half_pixel") {
    mapping.shift = 0.5F;
    mapping.origin = -0.5F;
  } else if (transform == "half_pixel_symmetric") {
    mapping.shift = 0.5F;
    mapping.origin = in / 2 * (1 - out / (scale * in)) - 0.5F;
  } else if (transform == "tf_half_pixel_for_nn") {
    mapping.shift = 0.5F;
  } else if (transform != "asymmetric") {
    fail<Unsupported>("coordinate_transformation_mode \"{}\" is not known", transform);
  }
  return mapping;
}

/// One for every axis of the input.
std::vector<Mapping> read_mappings(const Resizing& resizing) {
  const auto& [node, in, out, floats_at] = resizing;
  std::vector<int> axes;
  for (const std::int64_t axis : node.get_ints("axes")) {
    axes.push_back(normalize_axis(axis, in.size()));
  }
  if (axes.empty()) axes = row_major(in.size());
  const std::vector<float> scales = read_scales(resizing, axes);

  const std::string transform = transform_of(node);
  std::vector<float> region(axes.size(), 0.0F);
  region.resize(2 * axes.size(), 1.0F);
  if (transform == "tf_crop_and_resize") region = floats_at(1);
  if (region.size() != 2 * axes.size()) {
    fail("roi has {} elements, expected {}", region.size(), 2 * axes.size());
  }

  std::vector<Mapping> mappings(in.size());
  for (std::size_t index = 0; index < axes.size(); ++index) {
    const int axis = axes[index];
    mappings[axis] =
        map_axis(transform, static_cast<float>(in[axis]), static_cast<float>(out[axis]),
                 scales[index], region[index], region[index + axes.size()]);
    mappings[axis].rounding = rounding_of(node, scales[index]);
  }
  return mappings;
}

/// Does nearest just repeat each element a whole number of times?
bool repeats(const Mapping& mapping) {
  if (!mapping.resized) return true;
  const bool floors = mapping.origin == 0 && mapping.rounding == Rounding::floor;
  const bool rounds = mapping.origin == -0.5F && mapping.rounding < Rounding::floor;
  return mapping.scale == std::floor(mapping.scale) && mapping.numerator == 1 &&
         mapping.denominator == mapping.scale && (floors || rounds);
}

void repeat(Lowering& op, View x, View y) {
  for (int axis = static_cast<int>(x.rank()) - 1; axis >= 0; --axis) {
    const std::int64_t times = y.shape[axis] / x.shape[axis];
    if (times == 1) continue;
    x = with_axis(x, axis + 1, times);
    y = split_axis(y, axis, times);
  }
  op.copy(x, y);
}

/// `squeeze` narrows the distances between taps, for antialiasing.
void launch_resize(Lowering& op, Mode mode, std::vector<Mapping> mappings, View x, View y,
                   float squeeze = 1) {
  const Node& node = op.node();
  const Order order = y.order();
  x = x.permuted(order);
  y = y.permuted(order);
  mappings = permuted(mappings, order);
  const int lanes =
      mappings.back().resized ? 1 : pack_lanes({x, y}, static_cast<int>(y.rank()) - 1);
  const float radius = std::ceil((mode == Mode::cubic ? 2.0F : 1.0F) / squeeze);

  Kernel kernel("backends/cuda/ops/resize.cuh", "resize");
  kernel.reads("x", x)
      .writes("y", y)
      .constant("kMode", static_cast<int>(mode))
      .constant("kLanes", lanes)
      .constant("kResizedAxes", std::ranges::count(mappings, true, &Mapping::resized))
      .constant("kExcludesOutside", node.get_int("exclude_outside", 0) != 0)
      .constant("kExtrapolates", transform_of(node) == "tf_crop_and_resize")
      .value("radius", static_cast<std::int64_t>(radius))
      .real("squeeze", squeeze)
      .real("slope", node.get_float("cubic_coeff_a", -0.75F))
      .real("extrapolation", node.get_float("extrapolation_value", 0.0F))
      .cover(y.count() / lanes);
  const auto each = [&]<class T>(std::vector<T> numbers, auto member) {
    for (const Mapping& mapping : mappings) numbers.push_back(static_cast<T>(mapping.*member));
    return numbers;
  };
  using Reals = std::vector<float>;
  axis_constants(kernel, "resized", each(Shape{}, &Mapping::resized));
  axis_values(kernel, "rounding", each(Shape{}, &Mapping::rounding));
  axis_reals(kernel, "shift", each(Reals{}, &Mapping::shift));
  axis_reals(kernel, "numerator", each(Reals{}, &Mapping::numerator));
  axis_reals(kernel, "denominator", each(Reals{}, &Mapping::denominator));
  axis_reals(kernel, "origin", each(Reals{}, &Mapping::origin));
  op.launch(kernel);
}

void filter_each_axis(Lowering& op, Mode mode, const std::vector<Mapping>& mappings, View x,
                      const View& y) {
  const bool antialias = op.node().get_int("antialias", 0) != 0;
  auto remaining = std::ranges::count(mappings, true, &Mapping::resized);
  for (std::size_t axis = 0; axis < mappings.size(); ++axis) {
    if (!mappings[axis].resized) continue;
    std::vector<Mapping> pass(mappings.size());
    pass[axis] = mappings[axis];
    Shape shape = x.shape;
    shape[axis] = y.shape[axis];
    const View result = --remaining == 0 ? y : op.scratch(computed_type(x.dtype), shape, x.order());
    launch_resize(op, mode, pass, x, result, antialias ? std::min(pass[axis].scale, 1.0F) : 1.0F);
    x = result;
  }
}

void lower_resize(Lowering& op) {
  const Mode mode = mode_of(op.node());
  const View x = op.input(0);
  if (x.count() == 0) fail("an empty input {} cannot be enlarged", shape_text(x.shape));
  if (mode != Mode::nearest && !is_float(x.dtype)) {
    // ONNX's reference rounds such results and ONNX Runtime truncates some.
    fail<Unsupported>("interpolating {} is left to the CPU", name_of(x.dtype));
  }
  const auto floats_at = [&op](std::size_t input) {
    const bool given = op.has_input(input) && element_count(op.input_shape(input)) > 0;
    return given ? to_vector<float>(op.host_input(input)) : std::vector<float>();
  };
  const std::vector<Mapping> mappings =
      read_mappings({op.node(), x.shape, op.output_shape(0), floats_at});
  if (std::ranges::none_of(mappings, &Mapping::resized)) {
    op.alias(0, x);
    return;
  }
  const View y = op.output(0, x.order(), mode == Mode::nearest ? x.dtype : std::optional<DType>());
  if (mode == Mode::nearest && std::ranges::all_of(mappings, repeats)) {
    repeat(op, x, y);
  } else if (mode == Mode::nearest || mode == Mode::linear) {
    launch_resize(op, mode, mappings, x, y);
  } else {
    filter_each_axis(op, mode, mappings, x, y);
  }
}

const RegisterOperators kOperators{
    {"Resize",
     {"antialias", "axes", "coordinate_transformation_mode", "cubic_coeff_a", "exclude_outside",
      "extrapolation_value", "keep_aspect_ratio_policy", "mode", "nearest_mode"},
     lower_resize,
     "linear and cubic on integers"},
    {"Upsample", {"mode", "scales"}, lower_resize, "linear on integers"},
};

}  // namespace

bool only_repeats(const Graph& graph, const Node& node) {
  if (!(node.is("Resize") || node.is("Upsample")) || !has_lowering(node)) return false;
  const Value& x = graph[node.inputs[0]];
  const Value& y = graph[node.outputs[0]];
  if (!x.is_static() || !y.is_static() || !graph.has_constant_settings(node)) return false;
  const auto floats_at = [&](std::size_t input) {
    const Tensor* numbers = graph.constant(node.input(input));
    return numbers != nullptr ? to_vector<float>(*numbers) : std::vector<float>();
  };
  try {
    return mode_of(node) == Mode::nearest &&
           std::ranges::all_of(read_mappings({node, shape_of(x), shape_of(y), floats_at}), repeats);
  } catch (const Error&) {
    return false;  // Lowering it reports why.
  }
}

}  // namespace foveal::cuda
