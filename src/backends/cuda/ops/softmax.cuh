// Only the first of the three passes over a row goes past the L1 cache.
#pragma once

#include "backends/cuda/ops/rows.cuh"

// As in softmax.h.
enum { kPlain, kLogarithm, kMasked };

FOVEAL_DEVICE void softmax_rows(const Args& a) {
  const Row row(a);
  Value peak[kLanes];
  row.fold<4>(peak, lowest<Value>(), Itself{}, Extreme<true>{});
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    if (kKind == kMasked && peak[lane] == lowest<Value>()) peak[lane] = 0;
  }
  Value total[kLanes];
  row.fold<2>(
      total, Value{0}, [&](Value value, int lane, const Place&) { return exp(value - peak[lane]); },
      Plus{});
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    if (kKind == kMasked && total[lane] == 0) total[lane] = 1;
    total[lane] = kKind == kLogarithm ? log(total[lane]) : 1 / total[lane];
  }
  row.each<2>([&](const Place& place, Value(&values)[kLanes], bool inside) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      const Value shifted = values[lane] - peak[lane];
      values[lane] = kKind == kLogarithm ? shifted - total[lane] : exp(shifted) * total[lane];
    }
    if (inside) a.y.store_pack(a.y.offset(place), values);
  });
}
