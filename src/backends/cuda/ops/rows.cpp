#include "backends/cuda/ops/rows.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "backends/cuda/ops/axes.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kSectorBytes = 32;
/// Up to this many loads in flight cost a thread less than another round of shuffles.
constexpr std::int64_t kCheapLoads = 4;
/// Past this many loads a thread, a second kernel costs less than the wait.
constexpr std::int64_t kSlowLoads = 32;

/// How far apart neighbours along `axis` lie in memory, if there are any.
std::int64_t distance(const View& view, int axis) {
  const bool moves = view.shape[axis] > 1 && view.strides[axis] != 0;
  return moves ? std::abs(view.strides[axis]) : std::numeric_limits<std::int64_t>::max();
}

int power_of_two_within(std::int64_t number, int most) {
  return static_cast<int>(
      std::bit_floor(static_cast<std::uint64_t>(std::clamp<std::int64_t>(number, 1, most))));
}

}  // namespace

AxisMask axis_mask(const Shape& axes, std::size_t rank) {
  AxisMask mask(rank);
  for (const std::int64_t axis : axes) mask[normalize_axis(axis, rank)] = true;
  return mask;
}

AxisMask trailing_axes(int first, std::size_t rank) {
  AxisMask mask(rank);
  for (std::size_t axis = first; axis < rank; ++axis) mask[axis] = true;
  return mask;
}

Rows::Rows(const Target& target, std::vector<View> operands, const AxisMask& mask, int packed)
    : views(std::move(operands)) {
  const Shape shape = views[0].shape;
  Order order = views[0].order();
  std::ranges::stable_partition(order, [&](int axis) { return !mask[axis]; });
  for (View& view : views) view = view.broadcast_to(shape).permuted(order);
  const auto unmasked = static_cast<int>(std::count(mask.begin(), mask.end(), false));
  coalesce_axes(views, unmasked, static_cast<int>(shape.size()));
  kept = coalesce_axes(views, 0, unmasked);

  const View& x = views[0];
  const int last = static_cast<int>(x.rank()) - 1;
  const bool along = distance(x, last) < distance(x, kept - 1);
  lane_axis = along ? last : kept - 1;
  if (packed > 0) lanes = pack_lanes({views.begin(), views.begin() + packed}, lane_axis);
  for (int axis = 0; axis <= last; ++axis) {
    (axis < kept ? count : length) *= x.shape[axis] / (axis == lane_axis ? lanes : 1);
  }

  // Neighbouring threads read neighbouring memory: at least a whole sector of it.
  const int pack_bytes = lanes * static_cast<int>(size_of(x.dtype));
  const int least_spread = along ? 1 : power_of_two_within(count, kSectorBytes / pack_bytes);
  const std::int64_t enough_threads = std::int64_t{target.multiprocessors} * 1024;
  group = along ? power_of_two_within(length, 32) : 1;
  while (group * least_spread < kThreads && length > group * kCheapLoads &&
         count * group < enough_threads) {
    group *= 2;
  }
  spread = along ? 1 : std::min(32, kThreads / group);
  if (length > group * kSlowLoads && count * group * 4 <= enough_threads) {
    wanted_slices = std::min(ceil_div(length, group * kCheapLoads),
                             enough_threads / std::max<std::int64_t>(count * group, kThreads));
  }
}

Kernel Rows::kernel(std::string_view file, std::string_view function, std::int64_t slices) const {
  Kernel kernel(file, function);
  kernel.reads("x", views[0])
      .constant("kKept", kept)
      .constant("kLaneAxis", lane_axis)
      .constant("kLanes", lanes)
      .value("rows", count)
      .value("length", length)
      .value("group", group)
      .value("spread", spread)
      .value("slices", slices)
      .block(kThreads)
      .grid(ceil_div(count, kThreads / group), slices);
  return kernel;
}

}  // namespace foveal::cuda
