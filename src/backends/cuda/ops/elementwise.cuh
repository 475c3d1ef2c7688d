// Writes an Expression. The axes of every view are in the result's memory order.
#pragma once

FOVEAL_DEVICE void elementwise(const Args& a) {
  const index_t position = thread_index();
  if (position >= a.y.count() / kLanes) return;
  const auto index = a.y.unravel<kLanes>(position);
  Result values[kLanes] = {};
  evaluate(a, index, values);
  a.y.store_pack(a.y.offset(index), values);
}

/// The input is fastest along the last axis, and the result along the one before it.
FOVEAL_DEVICE void transposing(const Args& a) {
  constexpr int kRank = decltype(a.y)::rank;
  constexpr int kRunAxis = kRank > 1 ? kRank - 2 : 0;
  auto tiles = a.y;
  // kAbreast neighbouring threads write neighbouring runs, which fill whole sectors together.
  tiles.size[kRunAxis] /= kRun * kAbreast;
  const index_t position = thread_index() / kAbreast;
  if (position >= tiles.count() / kLanes) return;
  auto corner = tiles.unravel<kLanes>(position);
  corner[kRunAxis] = (corner[kRunAxis] * kAbreast + threadIdx.x % kAbreast) * kRun;

  Result tile[kRun][kLanes] = {};
#pragma unroll
  for (int step = 0; step < kRun; ++step) {
    auto index = corner;
    index[kRunAxis] += step;
    evaluate(a, index, tile[step]);
  }
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    Result run[kRun];
#pragma unroll
    for (int step = 0; step < kRun; ++step) run[step] = tile[step][lane];
    a.y.store_pack(a.y.offset(corner) + lane * a.y.stride[kRank - 1], run);
  }
}
