#pragma once

#include "backends/cuda/ops/numbers.cuh"

// As in rearrange.cpp.
enum { kConstant, kReflect, kEdge, kWrap };

FOVEAL_DEVICE void pad(const Args& a) {
  if (thread_index() >= a.y.count() / kLanes) return;
  const auto out = a.y.unravel<kLanes>(thread_index());
  auto place = out;
  bool inside = true;
#pragma unroll
  for (int axis = 0; axis < decltype(a.y)::rank; ++axis) {
    const int at = out[axis] - before(a, axis);
    const int size = a.x.size[axis];
    inside &= is_inside(at, size);
    place[axis] = kMode == kConstant ? at
                  : kMode == kEdge   ? clamp_index(at, size)
                  : kMode == kWrap   ? wrap_index(at, size)
                                     : reflect_index(at, size);
  }
  decltype(a.y)::value values[kLanes];
  if (kMode != kConstant || inside) {
    a.x.load_pack(a.x.offset(place), values);
  } else {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) values[lane] = a.filler.load(0);
  }
  a.y.store_pack(a.y.offset(out), values);
}
