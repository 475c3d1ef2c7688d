// NonZero, Compress and Range. For the first two, a block has `a.rounds * kThreads` elements.
#pragma once

#include "backends/cuda/ops/counting.cuh"

template <class A>
FOVEAL_DEVICE index_t position_in(const A& a, int round) {
  return (static_cast<index_t>(blockIdx.x) * a.rounds + round) * kThreads + threadIdx.x;
}

template <class X>
FOVEAL_DEVICE bool is_nonzero(const X& x, index_t position) {
  return position < x.count() && x.get(x.unravel(position)) != 0;
}

template <class A>
FOVEAL_DEVICE void count_nonzero(const A& a) {
  int own = 0;
  for (int round = 0; round < a.rounds; ++round) own += is_nonzero(a.x, position_in(a, round));
  const int total = scan_block(own).total;
  if (threadIdx.x == 0) a.counts.data[blockIdx.x] = total;
}

template <class A>
FOVEAL_DEVICE void list_nonzero(const A& a) {
  if (a.counts.data[blockIdx.x] == 0) return;
  int listed = counted_before(a.counts.data);
  for (int round = 0; round < a.rounds; ++round) {
    const bool found = is_nonzero(a.x, position_in(a, round));
    const Prefix prefix = scan_block(found);
    if (found) {
      const auto index = a.x.unravel(position_in(a, round));
#pragma unroll
      for (int axis = 0; axis < decltype(a.x)::rank; ++axis) {
        a.y.set({axis, listed + prefix.before}, index[axis]);
      }
    }
    listed += prefix.total;
  }
}

template <class A>
FOVEAL_DEVICE void compress(const A& a) {
  if (thread_index() >= a.y.count()) return;
  const auto to = a.y.unravel(thread_index());
  auto from = to;
#pragma unroll
  for (int axis = 0; axis < decltype(a.y)::rank; ++axis) {
    if (axis == a.axis) from[axis] = static_cast<int>(a.chosen.data[to[axis]]);
  }
  a.y.set(to, a.x.get(from));
}

template <class A>
FOVEAL_DEVICE void range(const A& a) {
  const index_t i = thread_index();
  if (i < a.y.count()) a.y.store(i * a.y.stride[0], a.start.load(0) + i * a.delta.load(0));
}
