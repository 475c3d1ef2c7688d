#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "gpu/view.h"

namespace foveal::cuda {

/// Tells Hopper's tensor memory accelerator (TMA) how to copy tiles of a view to shared memory. A
/// tile has `rows` rows of 128 bytes along the last axis, swizzled, with zeros outside the view.
/// fp32 elements are rounded to tf32 on the way.
struct TensorMap {
  /// Makes each row one pixel of [batch, height, width, channels], taken from the places that a
  /// window's first tap visits. Each member is {y, x}.
  struct Im2col {
    /// The first place, from the image's first pixel, and the limit, from its last.
    std::array<int, 2> lower;
    std::array<int, 2> upper;
    std::array<int, 2> strides;
  };

  /// [rows, columns] without `im2col`.
  View view;
  int rows = 0;
  std::optional<Im2col> im2col;

  /// TMA can follow it. It needs the address ahead of the run, so the view may not be external.
  bool is_valid() const;
  /// The descriptor that a kernel takes as a parameter, for a view that starts at `address`.
  std::array<std::uint64_t, 16> encode(void* address) const;
};

}  // namespace foveal::cuda
