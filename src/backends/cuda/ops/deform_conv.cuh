// Samples what each tap of a deformable convolution sees, for a matrix product with the weights.
// x is [N, H, W, offset groups, C] and columns is [N, H', W', window H, window W, offset groups,
// C]. Offsets and mask have the axes of columns, but for the last: (down, right), and one number.
#pragma once

#include "backends/cuda/ops/numbers.cuh"

template <class A>
FOVEAL_DEVICE void sample_columns(const A& a) {
  using Value = typename decltype(a.x)::value;
  if (thread_index() >= a.columns.count() / kLanes) return;
  const auto out = a.columns.template unravel<kLanes>(thread_index());
  auto tap = out;
  float source[2];
#pragma unroll
  for (int axis = 1; axis >= 0; --axis) {
    tap[6] = axis;
    source[axis] = out[1 + axis] * step(a, axis) - before(a, axis) +
                   out[3 + axis] * dilation(a, axis) + a.offsets.get(tap);
  }
  Value scale = 1;
  if constexpr (kHasMask) scale = a.mask.get(tap);

  Value total[kLanes] = {};
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    Index<5> place{{out[0], 0, 0, out[5], out[6]}};
    Value weight = scale;
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < 2; ++axis) {
      const float at = floorf(source[axis]) + (corner >> axis & 1);
      const float last = a.x.size[1 + axis] - 1;
      inside &= !(at < 0 || at > last);
      place[1 + axis] = static_cast<int>(fminf(fmaxf(at, 0), last));
      weight *= 1 - fabsf(source[axis] - at);
    }
    Value values[kLanes];
    a.x.load_pack(a.x.offset(place), values);
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) total[lane] += inside ? weight * values[lane] : 0;
  }
  a.columns.store_pack(a.columns.offset(out), total);
}
