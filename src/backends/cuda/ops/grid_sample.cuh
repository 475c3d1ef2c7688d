// x and y are [N, spatial..., C] and the grid is [N, spatial..., coordinates from the last axis].
#pragma once

#include "backends/cuda/ops/numbers.cuh"

// As in sample.cpp.
enum { kNearest, kLinear, kCubic };
enum { kZeros, kBorder, kReflection };

constexpr int kSpatial = decltype(Args::x)::rank - 2;
constexpr int kWidth = kMode == kNearest ? 1 : kMode == kLinear ? 2 : 4;
constexpr int kTaps = kWidth * (kSpatial > 1 ? kWidth : 1) * (kSpatial > 2 ? kWidth : 1);

FOVEAL_DEVICE int padded_index(int position, int size) {
  if (kPadding != kReflection) return clamp_index(position, size);
  if (kAlignsCorners) return reflect_index(position, size);
  const int rest = wrap_index(position, 2 * size);
  return rest < size ? rest : 2 * size - 1 - rest;
}

FOVEAL_DEVICE void grid_sample(const Args& a) {
  using Value = decltype(a.y)::value;
  if (thread_index() >= a.y.count() / kLanes) return;
  const auto out = a.y.unravel<kLanes>(thread_index());

  float source[kSpatial];
  int first[kSpatial];
#pragma unroll
  for (int axis = 0; axis < kSpatial; ++axis) {
    auto place = out;
    place[kSpatial + 1] = kSpatial - 1 - axis;
    const float unit = static_cast<float>(a.grid.get(place)) + 1;
    const int size = a.x.size[axis + 1];
    const float position = kAlignsCorners ? unit / 2 * (size - 1) : (unit * size - 1) / 2;
    // Far enough to be outside any image, and near enough for an int. A NaN spoils the weights.
    source[axis] = larger(smaller(position, 1e9F), -1e9F);
    const float whole = kMode == kNearest ? rintf(source[axis]) : floorf(source[axis]);
    first[axis] = static_cast<int>(fmaxf(whole, -1e9F)) - (kMode == kCubic);
  }

  Value total[kLanes] = {};
#pragma unroll 4
  for (int tap = 0; tap < kTaps; ++tap) {
    auto place = out;
    float weight = 1;
    bool inside = true;
    int rest = tap;
#pragma unroll
    for (int axis = kSpatial - 1; axis >= 0; --axis) {
      const int at = first[axis] + rest % kWidth;
      rest /= kWidth;
      place[axis + 1] = padded_index(at, a.x.size[axis + 1]);
      inside &= kPadding != kZeros || is_inside(at, a.x.size[axis + 1]);
      const float distance = (source[axis] - first[axis]) - (at - first[axis]);
      if (kMode == kLinear) weight *= 1 - fabsf(distance);
      if (kMode == kCubic) weight *= cubic_weight(distance, -0.75F);
    }
    Value values[kLanes];
    a.x.load_pack(a.x.offset(place), values);
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      if (inside)
        total[lane] = kMode == kNearest ? values[lane] : total[lane] + weight * values[lane];
    }
  }
  a.y.store_pack(a.y.offset(out), total);
}
