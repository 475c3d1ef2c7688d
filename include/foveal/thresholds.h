#pragma once

#include <optional>

#pragma GCC visibility push(default)

namespace foveal {

/// A detector's thresholds. Those that are unset stay as they are.
struct Thresholds {
  /// The score that a box must pass.
  std::optional<float> conf{};
  /// The overlap at which a box hides another.
  std::optional<float> iou{};
  /// The most boxes in one image.
  std::optional<int> max_det{};
};

}  // namespace foveal

#pragma GCC visibility pop
