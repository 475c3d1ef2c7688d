#pragma once

#include <array>
#include <cstdint>

#include "graph/graph.h"

namespace foveal::vision {

enum class Filter : std::uint8_t {
  linear,     ///< OpenCV's INTER_LINEAR, bit for bit.
  antialias,  ///< Pillow's BILINEAR, bit for bit.
  bicubic,    ///< Pillow's BICUBIC, bit for bit.
  warp,       ///< Bilinear through ImageRow::warp, black outside the image.
};

enum class Colours : std::uint8_t { rgb, bgr, grey };

/// Without a batch axis the table has one row.
enum class Layout : std::uint8_t { nchw, nhwc, chw, hwc };

constexpr bool has_batch_axis(Layout layout) {
  return layout == Layout::nchw || layout == Layout::nhwc;
}
constexpr bool is_planar(Layout layout) { return layout == Layout::nchw || layout == Layout::chw; }

/// The Preprocess operator: an image table and a canvas tensor in, a network's input out.
struct Preprocess {
  Filter filter = Filter::linear;
  Colours colours = Colours::rgb;
  Layout layout = Layout::nchw;
  /// f32, f16 or u8.
  DType dtype = DType::f32;
  /// By output channel: value = pixel x gain + bias.
  std::array<float, 3> gain{1, 1, 1};
  std::array<float, 3> bias{};
  /// The value outside a row's target.
  std::array<float, 3> fill{};

  int channels() const { return colours == Colours::grey ? 1 : 3; }

  Node to_node(ValueId table, ValueId canvas, ValueId output) const;
  static Preprocess from_node(const Node& node);
};

}  // namespace foveal::vision
