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
#include "graph/interpolation.h"

namespace foveal::cuda {
namespace {

using interpolation::Mapping;
using interpolation::Mode;
using interpolation::Rounding;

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
      .constant("kExact", std::ranges::any_of(mappings, &Mapping::exact))
      .constant("kResizedAxes", std::ranges::count(mappings, true, &Mapping::resized))
      .constant("kExcludesOutside", node.get_int("exclude_outside", 0) != 0)
      .constant("kExtrapolates", interpolation::transform_of(node) == "tf_crop_and_resize")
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
  const Mode mode = interpolation::mode_of(op.node());
  const View x = op.input(0);
  if (x.count() == 0) fail("an empty input {} cannot be enlarged", shape_text(x.shape));
  if (mode != Mode::nearest && !is_float(x.dtype)) {
    // ONNX's reference rounds such results and ONNX Runtime truncates some.
    fail<Unsupported>("interpolating {} is left to the CPU", name_of(x.dtype));
  }
  const auto numbers_at = [&op](std::size_t input) {
    const bool given = op.has_input(input) && element_count(op.input_shape(input)) > 0;
    return given ? to_vector<float>(op.host_input(input)) : std::vector<float>();
  };
  const std::vector<Mapping> mappings =
      interpolation::read_mappings({op.node(), x.shape, op.output_shape(0), numbers_at});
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

std::vector<Mapping> mappings_of(const Graph& graph, const Node& node) {
  if (!(node.is("Resize") || node.is("Upsample")) || !has_lowering(node)) return {};
  const Value& x = graph[node.inputs[0]];
  const Value& y = graph[node.outputs[0]];
  if (!x.is_static() || !y.is_static() || !graph.has_constant_settings(node)) return {};
  const auto numbers_at = [&](std::size_t input) {
    const Tensor* numbers = graph.constant(node.input(input));
    return numbers != nullptr ? to_vector<float>(*numbers) : std::vector<float>();
  };
  try {
    interpolation::mode_of(node);
    return interpolation::read_mappings({node, shape_of(x), shape_of(y), numbers_at});
  } catch (const Error&) {
    return {};  // Lowering it reports why.
  }
}

bool only_repeats(const Graph& graph, const Node& node) {
  const std::vector<Mapping> mappings = mappings_of(graph, node);
  return !mappings.empty() && interpolation::mode_of(node) == Mode::nearest &&
         std::ranges::all_of(mappings, repeats);
}

}  // namespace foveal::cuda
