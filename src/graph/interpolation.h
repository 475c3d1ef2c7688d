#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "graph/graph.h"

/// Where each output of a Resize or Upsample node reads its input, for both back ends.
namespace foveal::interpolation {

// As in resize.cuh.
enum class Mode : std::uint8_t { nearest, linear, wide_linear, cubic };
enum class Rounding : std::uint8_t { prefer_floor, prefer_ceil, floor, ceil };

/// Output position i reads the input at (i + shift) * numerator / denominator + origin.
struct Mapping {
  bool resized = false;
  /// The fraction is one of whole sizes. In float64 it then lands exactly on a tie between two
  /// pixels. A scale is a float32, and lands on its ties only in float32: 6 / 1.2F is 5.
  bool exact = false;
  float scale = 1;
  float shift = 0;
  float numerator = 1;
  float denominator = 1;
  float origin = 0;
  Rounding rounding = Rounding::floor;
};

struct Resizing {
  const Node& node;
  const Shape& in;
  const Shape& out;
  /// An input's numbers. Empty if it is left out.
  std::function<std::vector<float>(std::size_t)> numbers_at;
};

/// The index of the input that holds the scales.
inline std::size_t scales_input(const Node& node) { return node.opset < 11 ? 1 : 2; }
std::string transform_of(const Node& node);
Mode mode_of(const Node& node);

/// One for every axis of the input.
std::vector<Mapping> read_mappings(const Resizing& resizing);

}  // namespace foveal::interpolation
