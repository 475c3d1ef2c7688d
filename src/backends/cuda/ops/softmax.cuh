// Only the first of the passes over a row goes past the L1 cache.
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
  // A peak adds exactly 1, beside which a tiny rest would be lost, so the logarithm counts them
  // apart.
  const auto is_apart = [&](Value value, int lane, const Place&) -> Value {
    return kKind == kLogarithm && value == peak[lane];
  };
  const auto term = [&](Value value, int lane, const Place& place) {
    return exp(value - peak[lane]) - is_apart(value, lane, place);
  };
  Value total[kLanes];
  Value peaks[kLanes];
  row.fold<2>(total, Value{0}, term, Plus{});
  if constexpr (kKind == kLogarithm) row.fold<2>(peaks, Value{0}, is_apart, Plus{});
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    if (kKind == kMasked && total[lane] == 0) total[lane] = 1;
    total[lane] = kKind == kLogarithm ? log1p(peaks[lane] - 1 + total[lane]) : 1 / total[lane];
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
