// y = (x - mean) / deviation * scale + bias, with the statistics of each row. The variance comes
// from a second pass, since the mean of squares cancels badly where the mean is large.
#pragma once

#include "backends/cuda/ops/rows.cuh"

template <bool kPacked, class T>
FOVEAL_DEVICE void load_lanes(const T& tensor, const Place& place, Value (&to)[kLanes]) {
  const index_t at = tensor.offset(place);
  if constexpr (kPacked) {
    tensor.load_pack(at, to);
  } else {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      to[lane] = tensor.load(at + lane * tensor.stride[kLaneAxis]);
    }
  }
}

/// `spread` is the sum of the distances from the mean, each to the power kPower.
template <class A>
FOVEAL_DEVICE void measure(const A& a, const Row& row, Value (&mean)[kLanes],
                           Value (&spread)[kLanes]) {
  if constexpr (kMeasured) {
    if constexpr (kCentred) load_lanes<false>(a.known_mean, row.start(), mean);
    load_lanes<false>(a.known_spread, row.start(), spread);
  } else {
    if constexpr (kCentred) {
      row.fold<4>(mean, Value{0}, Itself{}, Plus{});
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) mean[lane] /= a.divisor;
    }
    const auto distance = [&](Value value, int lane, const Place&) {
      const Value difference = value - mean[lane];
      return kPower == 2 ? difference * difference : fabs(difference);
    };
    row.fold<kCentred ? 2 : 4>(spread, Value{0}, distance, Plus{});
  }
}

template <class A>
FOVEAL_DEVICE void normalize_rows(const A& a) {
  const Row row(a);
  Value mean[kLanes] = {};
  Value factor[kLanes];
  measure(a, row, mean, factor);
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    const Value moment = factor[lane] / a.divisor + a.epsilon;
    const Value deviation = (kPower == 2 ? sqrt(moment) : moment) + a.outer_epsilon;
    factor[lane] = kKeepsZeros && deviation == 0 ? 0 : 1 / deviation;
  }

  row.each<2>([&](const Place& place, Value(&values)[kLanes], bool inside) {
    Value scale[kLanes];
    Value bias[kLanes];
    if constexpr (kHasScale) load_lanes<kPackedWeights != 0>(a.scale, place, scale);
    if constexpr (kHasBias) load_lanes<kPackedWeights != 0>(a.bias, place, bias);
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      values[lane] = (values[lane] - mean[lane]) * factor[lane];
      if constexpr (kHasScale) values[lane] *= scale[lane];
      if constexpr (kHasBias) values[lane] += bias[lane];
    }
    if (inside) a.y.store_pack(a.y.offset(place), values);
  });

  if (!row.leads() || blockIdx.y != 0) return;
#pragma unroll
  for (int lane = 0; lane < kRowsAtOnce; ++lane) {
    if constexpr (kSavesMean) a.mean.store(row.offset(a.mean, lane), mean[lane]);
    if constexpr (kSavesFactor) a.factor.store(row.offset(a.factor, lane), factor[lane]);
  }
}
