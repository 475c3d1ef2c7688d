#include "backends/cpu/host_resize.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/interpolation.h"
#include "graph/ops/shape_rules.h"

namespace foveal::cpu {
namespace {

using interpolation::Mapping;
using interpolation::Mode;
using interpolation::Rounding;

struct ResizeTap {
  std::int64_t position;
  double weight;
};

template <class Real>
double source_in(const Mapping& mapping, std::int64_t position) {
  return (static_cast<Real>(position) + mapping.shift) * mapping.numerator / mapping.denominator +
         mapping.origin;
}

std::int64_t nearest_to(double source, Rounding rule) {
  if (rule == Rounding::prefer_floor) return std::llround(std::ceil(source - 0.5));
  if (rule == Rounding::prefer_ceil) return std::llround(std::floor(source + 0.5));
  return std::llround(rule == Rounding::floor ? std::floor(source) : std::ceil(source));
}

double cubic_weight(double distance, double slope) {
  if (distance <= 1) return ((slope + 2) * distance - (slope + 3)) * distance * distance + 1;
  return distance < 2 ? (((distance - 5) * distance + 8) * distance - 4) * slope : 0;
}

/// What each of `out` positions reads from `in`. One that is outside a cropped input has no taps.
std::vector<std::vector<ResizeTap>> taps_of(const Node& node, const Mapping& mapping,
                                            std::int64_t in, std::int64_t out) {
  const Mode mode = interpolation::mode_of(node);
  const bool crops = interpolation::transform_of(node) == "tf_crop_and_resize";
  const bool excludes_outside = node.get_int("exclude_outside", 0) != 0;
  const double slope = node.get_float("cubic_coeff_a", -0.75F);
  const double squeeze = node.get_int("antialias", 0) != 0 ? std::min(mapping.scale, 1.0F) : 1;
  const std::int64_t radius = std::llround(std::ceil((mode == Mode::cubic ? 2 : 1) / squeeze));
  const auto inside = [&](std::int64_t at) { return std::clamp<std::int64_t>(at, 0, in - 1); };

  std::vector<std::vector<ResizeTap>> all(out);
  for (std::int64_t position = 0; position < out; ++position) {
    std::vector<ResizeTap>& taps = all[position];
    const double source =
        mapping.exact ? source_in<double>(mapping, position) : source_in<float>(mapping, position);
    if (crops && !(source >= 0 && source <= static_cast<double>(in - 1))) continue;
    if (mode == Mode::nearest) {
      taps.push_back({inside(nearest_to(source, mapping.rounding)), 1});
      continue;
    }
    const std::int64_t below = nearest_to(source, Rounding::floor);
    double total = 0;
    for (std::int64_t at = below + 1 - radius; at <= below + radius; ++at) {
      const double distance = std::abs(static_cast<double>(at) - source) * squeeze;
      const double weight =
          mode == Mode::cubic ? cubic_weight(distance, slope) : std::max(1 - distance, 0.0);
      if (weight == 0 || (excludes_outside && at != inside(at))) continue;
      taps.push_back({inside(at), weight});
      total += weight;
    }
    for (ResizeTap& tap : taps) tap.weight /= total;
  }
  return all;
}

/// Nearest only moves elements, so for it T is any type of their size.
template <class T>
void resample(const Tensor& x, std::size_t axis, const std::vector<std::vector<ResizeTap>>& all,
              const Tensor& outside, const Tensor& y) {
  const std::int64_t inner = element_count(std::span(x.shape()).subspan(axis + 1));
  const T fill = *static_cast<const T*>(outside.data());
  const auto* from = static_cast<const T*>(x.data());
  auto* to = static_cast<T*>(y.data());
  for (const T* end = to + y.size(); to < end; from += x.shape()[axis] * inner) {
    for (const std::vector<ResizeTap>& taps : all) {
      if (taps.size() == 1) {
        std::copy_n(from + taps[0].position * inner, inner, to);
      } else {
        std::fill_n(to, inner, taps.empty() ? fill : T{});
        for (const auto [position, weight] : taps) {
          const T* row = from + position * inner;
          for (std::int64_t i = 0; i < inner; ++i) to[i] += static_cast<T>(weight) * row[i];
        }
      }
      to += inner;
    }
  }
}

Shape resized_shape(const Node& node, std::span<const Tensor> inputs) {
  std::vector<Value> values;
  for (const Tensor& input : inputs) {
    values.push_back({.dtype = input.dtype(), .shape = input.shape(), .constant = input});
  }
  std::vector<const Value*> operands(values.size());
  std::ranges::transform(values, operands.begin(), [](const Value& value) { return &value; });
  Value output;
  infer_by_rule(node, operands, {&output, 1});
  if (!output.is_static()) fail("it has neither scales nor sizes");
  return output.shape.value();
}

}  // namespace

Tensor host_resize(const Node& node, std::span<const Tensor> inputs) {
  const Shape& in = inputs[0].shape();
  const Shape out = resized_shape(node, inputs);
  const DType dtype = inputs[0].dtype();
  if (element_count(out) == 0) return {dtype, out};
  if (inputs[0].size() == 0) fail("an empty input {} cannot be enlarged", shape_text(in));
  const std::vector<Mapping> mappings = interpolation::read_mappings(
      {node, in, out, [&](std::size_t index) { return to_vector<float>(inputs[index]); }});

  const bool blends = interpolation::mode_of(node) != Mode::nearest;
  Tensor x = convert(inputs[0], blends && dtype != DType::f64 ? DType::f32 : dtype);
  const Tensor outside =
      convert(make_tensor<float>({node.get_float("extrapolation_value", 0.0F)}), x.dtype());
  const std::size_t width = size_of(x.dtype());
  auto* const pass = blends       ? (width == 4 ? resample<float> : resample<double>)
                     : width == 1 ? resample<std::uint8_t>
                     : width == 2 ? resample<std::uint16_t>
                     : width == 4 ? resample<std::uint32_t>
                                  : resample<std::uint64_t>;
  for (std::size_t axis = in.size(); axis-- > 0;) {
    if (!mappings[axis].resized) continue;
    Shape shape = x.shape();
    shape[axis] = out[axis];
    const Tensor y(x.dtype(), shape);
    pass(x, axis, taps_of(node, mappings[axis], in[axis], out[axis]), outside, y);
    x = y;
  }
  return convert(x, dtype);
}

}  // namespace foveal::cpu
