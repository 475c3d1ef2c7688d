// Resize. Nearest and linear take all their axes in one pass; the wider filters take one at a time.
#pragma once

#include "backends/cuda/ops/numbers.cuh"

// As in resize.cpp.
enum { kNearest, kLinear, kWideLinear, kCubic };
enum { kRoundPreferFloor, kRoundPreferCeil, kFloor, kCeil };

using Value = decltype(Args::x)::value;
constexpr int kRank = decltype(Args::x)::rank;

template <class Real>
FOVEAL_DEVICE Real source_of(const Args& a, int axis, int position) {
  return (static_cast<Real>(position) + shift(a, axis)) * numerator(a, axis) /
             denominator(a, axis) +
         origin(a, axis);
}

template <class Real>
FOVEAL_DEVICE int nearest_to(Real source, int rule) {
  const Real below = floor(source);
  const Real rest = source - below;
  const bool up = rule == kRoundPreferFloor  ? rest > 0.5F
                  : rule == kRoundPreferCeil ? rest >= 0.5F
                                             : rule == kCeil && rest > 0;
  return static_cast<int>(below) + up;
}

template <class V>
FOVEAL_DEVICE void add_weighted(const Args& a, const Index<kRank>& place, float weight,
                                V (&total)[kLanes]) {
  V values[kLanes];
  a.x.load_pack(a.x.offset(place), values);
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) total[lane] += weight * values[lane];
}

template <class V>
FOVEAL_DEVICE void interpolate(const Args& a, const Index<kRank>& out, const float (&source)[kRank],
                               V (&total)[kLanes]) {
#pragma unroll
  for (int corner = 0; corner < 1 << kResizedAxes; ++corner) {
    Index<kRank> place = out;
    float weight = 1;
    int bits = corner;
#pragma unroll
    for (int axis = kRank - 1; axis >= 0; --axis) {
      if (!resized(axis)) continue;
      const float below = floorf(source[axis]);
      place[axis] = clamp_index(static_cast<int>(below) + bits % 2, a.x.size[axis]);
      weight *= bits % 2 == 1 ? source[axis] - below : 1 - (source[axis] - below);
      bits /= 2;
    }
    add_weighted(a, place, weight, total);
  }
}

/// `a.squeeze` is below 1 where antialiasing widens the filter.
template <class V>
FOVEAL_DEVICE void filter(const Args& a, Index<kRank> place, int axis, float source,
                          V (&total)[kLanes]) {
  const int below = static_cast<int>(floorf(source));
  float weights = 0;
  for (int at = below + 1 - a.radius; at <= below + a.radius; ++at) {
    const float distance = (at - source) * a.squeeze;
    place[axis] = clamp_index(at, a.x.size[axis]);
    if (kExcludesOutside && !is_inside(at, a.x.size[axis])) continue;
    const float weight =
        kMode == kCubic ? cubic_weight(distance, a.slope) : fmaxf(1 - fabsf(distance), 0.0F);
    add_weighted(a, place, weight, total);
    weights += weight;
  }
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) total[lane] /= weights == 0 ? 1 : weights;
}

template <class A>
FOVEAL_DEVICE void resize(const A& a) {
  if (thread_index() >= a.y.count() / kLanes) return;
  const auto out = a.y.template unravel<kLanes>(thread_index());
  Index<kRank> nearest = out;
  float source[kRank] = {};
  bool outside = false;
#pragma unroll
  for (int axis = 0; axis < kRank; ++axis) {
    if (!resized(axis)) continue;
    source[axis] = source_of<float>(a, axis, out[axis]);
    outside |= !(source[axis] >= 0 && source[axis] <= a.x.size[axis] - 1);
    // See Mapping::exact.
    const int pixel = kExact ? nearest_to(source_of<double>(a, axis, out[axis]), rounding(a, axis))
                             : nearest_to(source[axis], rounding(a, axis));
    nearest[axis] = clamp_index(pixel, a.x.size[axis]);
  }

  Value total[kLanes] = {};
  if (kExtrapolates && outside) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) total[lane] = static_cast<Value>(a.extrapolation);
  } else if constexpr (kMode == kNearest) {
    a.x.load_pack(a.x.offset(nearest), total);
  } else if constexpr (kMode == kLinear) {
    interpolate(a, out, source, total);
  } else {
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) {
      if (resized(axis)) filter(a, out, axis, source[axis], total);
    }
  }
  a.y.store_pack(a.y.offset(out), total);
}
