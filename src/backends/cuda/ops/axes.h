// Rearranges the axes of views for a kernel, and hands it numbers that differ from axis to axis.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "gpu/kernel.h"

namespace foveal::cuda {

/// `view` with a new axis at `axis` that repeats its elements `size` times.
View with_axis(View view, int axis, std::int64_t size = 1);
/// The first slice of `view` along `axis`.
View without_axis(View view, int axis);
/// `axis` as two axes, of which the second has `inner` elements.
View split_axis(View view, int axis, std::int64_t inner);
View move_axis(const View& view, int from, int to);

/// coalesce() for the axes `begin` to `end` (exclusive) alone, the only ones whose sizes `views`
/// must share. Returns how many take their place, which is at least one.
int coalesce_axes(std::vector<View>& views, int begin, int end);

/// How many neighbours along `axis` all of `views` can move as one word.
int pack_lanes(const std::vector<View>& views, int axis);

/// `order` for a tensor in which `count` neighbouring axes stand in the place of `axis`.
Order replace_axis(const Order& order, int axis, int count);

/// One item an axis, in the order that View::permuted() gives the axes.
template <class T>
std::vector<T> permuted(const std::vector<T>& items, const Order& order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const int axis : order) result.push_back(items[axis]);
  return result;
}

/// On the device, `constexpr int <name>(int axis)`.
void axis_constants(Kernel& kernel, std::string_view name, const Shape& numbers);
/// On the device, `int <name>(const Args&, int axis)`. For numbers that follow the image's size.
void axis_values(Kernel& kernel, std::string_view name, const Shape& numbers);
/// The same for floats.
void axis_reals(Kernel& kernel, std::string_view name, const std::vector<float>& numbers);

}  // namespace foveal::cuda
