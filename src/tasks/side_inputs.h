#pragma once

#include <cstdint>
#include <optional>

#include "graph/graph.h"
#include "vision/image_math.h"

namespace foveal {

/// An input that describes the picture. Each describes the canvas, as if that were the photo, so
/// that boxes come back in the canvas's pixels like any other model's.
enum class SideInput : std::uint8_t {
  mask,          ///< DETR's pixel_mask: all ones.
  width_height,  ///< RT-DETR's and D-FINE's orig_target_sizes.
  height_width,  ///< Paddle's im_shape, and keras-yolo3's image_shape.
  scale,         ///< Paddle's scale_factor: 1 and 1.
};

/// By its name and shape. Nothing for any other input.
std::optional<SideInput> side_input_of(const Value& input);

bool takes_side_input(const Graph& graph, SideInput kind);

/// What the side input holds for `canvas`, in a tensor of `shape`.
Tensor side_input_values(const Value& input, const Shape& shape, vision::Size canvas);

}  // namespace foveal
