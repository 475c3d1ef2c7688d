#include "graph/interpolation.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "graph/ops/shape_rules.h"

namespace foveal::interpolation {
namespace {

Rounding rounding_of(const Node& node, float scale) {
  if (node.opset < 11) return scale < 1 ? Rounding::ceil : Rounding::floor;
  const std::string name = node.get_string("nearest_mode", "round_prefer_floor");
  if (name == "round_prefer_floor") return Rounding::prefer_floor;
  if (name == "round_prefer_ceil") return Rounding::prefer_ceil;
  if (name == "floor") return Rounding::floor;
  if (name == "ceil") return Rounding::ceil;
  fail<Unsupported>("nearest_mode \"{}\" is not known", name);
}

/// `out` outputs for every `in` inputs.
struct Ratio {
  float out = 1;
  float in = 1;
  bool of_sizes = false;

  double value() const { return static_cast<double>(out) / in; }
};

/// One for each of `axes`, from the node's scales or else its sizes.
std::vector<Ratio> read_ratios(const Resizing& resizing, const Shape& axes) {
  const auto& [node, in, out, numbers_at] = resizing;
  std::vector<float> numbers =
      node.has("scales") ? node.get_floats("scales") : numbers_at(scales_input(node));
  const bool of_sizes = numbers.empty();
  if (of_sizes) numbers = numbers_at(3);
  if (numbers.size() != axes.size()) {
    fail("there are {} scales or sizes for {} axes", numbers.size(), axes.size());
  }
  std::vector<Ratio> ratios;
  for (std::size_t index = 0; index < axes.size(); ++index) {
    Ratio& ratio = ratios.emplace_back(Ratio{.out = numbers[index], .of_sizes = of_sizes});
    if (!of_sizes) continue;
    const std::int64_t size = in[axes[index]];
    const auto common = static_cast<float>(std::gcd(static_cast<std::int64_t>(ratio.out), size));
    ratio.out /= common;
    ratio.in = static_cast<float>(size) / common;
  }
  const std::string policy = node.get_string("keep_aspect_ratio_policy", "stretch");
  if (of_sizes && policy != "stretch") {
    const auto [least, most] = std::ranges::minmax(ratios, {}, &Ratio::value);
    ratios.assign(ratios.size(), policy == "not_larger" ? least : most);
  }
  return ratios;
}

/// `start` and `end` are the region of interest, as fractions of the axis.
Mapping map_axis(const std::string& transform, float in, float out, Ratio ratio, float start,
                 float end) {
  const float scale = ratio.out / ratio.in;
  Mapping mapping{.resized = scale != 1 || in != out || start != 0 || end != 1,
                  .exact = ratio.of_sizes && transform != "tf_crop_and_resize",
                  .scale = scale,
                  .numerator = ratio.in,
                  .denominator = ratio.out};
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
    mapping.origin = (in - out * ratio.in / ratio.out) / 2 - 0.5F;
  } else if (transform == "tf_half_pixel_for_nn") {
    mapping.shift = 0.5F;
  } else if (transform != "asymmetric") {
    fail<Unsupported>("coordinate_transformation_mode \"{}\" is not known", transform);
  }
  return mapping;
}

}  // namespace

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

std::vector<Mapping> read_mappings(const Resizing& resizing) {
  const auto& [node, in, out, numbers_at] = resizing;
  const Shape axes = named_axes(node, in.size());
  const std::vector<Ratio> ratios = read_ratios(resizing, axes);

  const std::string transform = transform_of(node);
  std::vector<float> region(axes.size(), 0.0F);
  region.resize(2 * axes.size(), 1.0F);
  if (transform == "tf_crop_and_resize") region = numbers_at(1);
  if (region.size() != 2 * axes.size()) {
    fail("roi has {} elements, expected {}", region.size(), 2 * axes.size());
  }

  std::vector<Mapping> mappings(in.size());
  for (std::size_t index = 0; index < axes.size(); ++index) {
    const std::int64_t axis = axes[index];
    mappings[axis] =
        map_axis(transform, static_cast<float>(in[axis]), static_cast<float>(out[axis]),
                 ratios[index], region[index], region[index + axes.size()]);
    mappings[axis].rounding = rounding_of(node, mappings[axis].scale);
  }
  return mappings;
}

}  // namespace foveal::interpolation
