#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "gpu/kernel.h"
#include "gpu/target.h"

namespace foveal::cuda {

/// For each axis, is it one of those that a row runs along?
using AxisMask = std::vector<bool>;

/// Throws InvalidInput if an axis is out of range.
AxisMask axis_mask(const Shape& axes, std::size_t rank);
/// The axes from `first` on.
AxisMask trailing_axes(int first, std::size_t rank);

/// Shares out the rows of a tensor among threads, for the kernels that build on rows.cuh. A row is
/// all the elements that differ only in the masked axes.
struct Rows {
  /// `operands` broadcast to the first, whose layout decides. The first `packed` of them are read
  /// or written in packs.
  Rows(const Target& target, std::vector<View> operands, const AxisMask& mask, int packed);

  /// A launch with `slices` blocks along each row, which reads the first operand as `x`.
  Kernel kernel(std::string_view file, std::string_view function, std::int64_t slices = 1) const;

  /// The operands with `kept` axes that tell rows apart, and then those along a row.
  std::vector<View> views;
  int kept = 0;
  /// The axis that a pack lies along. Across rows, a thread works on `lanes` rows at once.
  int lane_axis = 0;
  int lanes = 1;
  /// Both count a pack as one.
  std::int64_t count = 1;
  std::int64_t length = 1;
  /// A row has `group` threads, which lie `spread` apart in their block.
  int group = 1;
  int spread = 1;
  /// More than 1 if rows are so few and long that a block each would leave the GPU idle.
  std::int64_t wanted_slices = 1;
};

}  // namespace foveal::cuda
