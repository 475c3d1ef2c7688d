// Finds the position of the largest or smallest element along one axis. A NaN beats every number.
#pragma once

#include "backends/cuda/ops/rows.cuh"

FOVEAL_DEVICE int position_in_row(const Place& place, int lane) {
  return place[kKept] + (kLaneAxis == kKept ? lane : 0);
}

/// With kOneHot, marks the position in a row of y instead of storing it.
template <class A>
FOVEAL_DEVICE void arg_extreme(const A& a) {
  const Row row(a);
  Value best[kLanes];
  row.fold<4>(best, kLargest ? lowest<Value>() : highest<Value>(), Itself{},
              Extreme<kLargest != 0>{});
  const int nowhere = kLast ? -1 : highest<int>();
  int found[kLanes];
  row.fold<2>(
      found, nowhere,
      [&](Value value, int lane, const Place& place) {
        return value == best[lane] || value != value ? position_in_row(place, lane) : nowhere;
      },
      Extreme<kLast != 0>{});

  if constexpr (kOneHot) {
    row.each<1>([&](const Place& place, Value(&values)[kLanes], bool inside) {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        values[lane] = position_in_row(place, lane) == found[lane] ? 1 : 0;
      }
      if (inside) a.y.store_pack(a.y.offset(place), values);
    });
  } else if (row.leads()) {
#pragma unroll
    for (int lane = 0; lane < kRowsAtOnce; ++lane) a.y.store(row.offset(a.y, lane), found[lane]);
  }
}
