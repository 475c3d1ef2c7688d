// y[row..., slice] = finish(the combination of prepare(x) over that slice of the row). The four
// functions come from a Reduction (reduce.h).
#pragma once

#include "backends/cuda/ops/rows.cuh"

template <class A>
FOVEAL_DEVICE void reduce_rows(const A& a) {
  const Row row(a);
  Value centre[kLanes] = {};
  if constexpr (kHasCentre) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      centre[lane] = a.centre.load(row.offset(a.centre, lane));
    }
  }
  Value total[kLanes];
  row.fold<8, false>(
      total, identity<Value>(),
      [&](Value value, int lane, const Place&) { return prepare(value, centre[lane]); },
      [](Value p, Value q) { return combine(p, q); });
  if (!row.leads()) return;
#pragma unroll
  for (int lane = 0; lane < kRowsAtOnce; ++lane) {
    a.y.store(row.offset(a.y, lane) + blockIdx.y * a.y.stride[kKept],
              finish(total[lane], static_cast<Value>(a.elements), centre[lane]));
  }
}
