// Multi-scale deformable attention (Zhu et al., "Deformable DETR"). A thread makes kLanes channels
// of one query and head, from every kSlots-th point. kAbreast neighbouring threads read
// neighbouring channels, and the slots add up their shares by shuffles.
#pragma once

#include "backends/cuda/device/loaded.cuh"
#include "backends/cuda/ops/numbers.cuh"

constexpr int kRounds = (kPoints + kSlots - 1) / kSlots;
/// The rounds whose loads are in flight together.
constexpr int kBatch = kRounds < 4 ? kRounds : 4;

template <class Combine>
FOVEAL_DEVICE float over_slots(float value, Combine combine) {
#pragma unroll
  for (int distance = kAbreast; distance < kAbreast * kSlots; distance *= 2) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

/// A point's x and y, from -1 to 1 across its level. `number` counts the points of all queries.
FOVEAL_DEVICE void locate(const Args& a, uindex_t number, float (&place)[2]) {
  Index<kGridRank> index{};
#pragma unroll
  for (int axis = kGridRank - 2; axis >= 0; --axis) {
    const auto size = static_cast<uindex_t>(grid_size(a, axis));
    index[axis] = static_cast<int>(axis == 0 ? number : number % size);
    number /= size;
  }
  evaluate(a, index, place);
}

/// The four pixels around a point. Those outside its level are zeros.
struct Sample {
  using Stored = decltype(Args::value)::stored;

  Loaded<Stored, kLanes> corners[2][2];
  float rest[2];

  FOVEAL_DEVICE void load(const Args& a, const Stored* head, int point, const float (&place)[2]) {
    int start = 0;
    int sizes[2] = {level_width(a, 0), level_height(a, 0)};
#pragma unroll
    for (int level = 1; level < kLevels; ++level) {
      if (point < first_point(level)) continue;
      start += sizes[0] * sizes[1];
      sizes[0] = level_width(a, level);
      sizes[1] = level_height(a, level);
    }
    int first[2];
#pragma unroll
    for (int axis = 0; axis < 2; ++axis) {
      // Far enough to be outside, and near enough for an int. A NaN spoils the weights.
      const float source =
          larger(smaller(((place[axis] + 1) * sizes[axis] - 1) / 2, sizes[axis] + 1.0F), -2.0F);
      const float whole = floorf(fmaxf(source, -2.0F));
      first[axis] = static_cast<int>(whole);
      rest[axis] = source - whole;
    }
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      const int x = first[0] + corner % 2;
      const int y = first[1] + corner / 2;
      if (point < kPoints && is_inside(x, sizes[0]) && is_inside(y, sizes[1]))
        corners[corner / 2][corner % 2].load(head + (start + y * sizes[0] + x) * a.value.stride[1]);
    }
  }

  FOVEAL_DEVICE void add_to(float (&total)[kLanes], float weight) const {
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      const float share = weight * (corner / 2 == 1 ? rest[1] : 1 - rest[1]) *
                          (corner % 2 == 1 ? rest[0] : 1 - rest[0]);
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane)
        total[lane] += share * corners[corner / 2][corner % 2][lane];
    }
  }
};

FOVEAL_DEVICE void deformable_attention(const Args& a) {
  const auto plus = [](float p, float q) { return p + q; };
  const int slot = threadIdx.x / kAbreast % kSlots;
  const index_t pack = thread_index() / (kAbreast * kSlots) * kAbreast + threadIdx.x % kAbreast;
  // A thread past the end repeats the first pack, since it must still take part in the shuffles.
  const bool exists = pack < a.y.count() / kLanes;
  const auto out = a.y.unravel<kLanes>(exists ? pack : 0);
  const index_t query_head = (index_t{out[0]} * a.y.size[1] + out[1]) * a.y.size[2] + out[2];

  float places[kRounds][2] = {};
  float weights[kRounds];
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const int point = round * kSlots + slot;
    const int read = min(point, kPoints - 1);
    locate(a, query_head * kPoints + read, places[round]);
    const float weight = a.weights.get({out[0], out[1], out[2], read});
    weights[round] = point < kPoints ? weight : kSoftmax ? -infinity() : 0.0F;
  }
  if constexpr (kSoftmax) {
    float peak = weights[0];
#pragma unroll
    for (int round = 1; round < kRounds; ++round) peak = fmaxf(peak, weights[round]);
    peak = over_slots(peak, [](float p, float q) { return fmaxf(p, q); });
    float sum = 0;
#pragma unroll
    for (int round = 0; round < kRounds; ++round)
      sum += weights[round] = __expf(weights[round] - peak);
    const float factor = __fdividef(1.0F, over_slots(sum, plus));
#pragma unroll
    for (int round = 0; round < kRounds; ++round) weights[round] *= factor;
  }

  const auto* head = a.value.data + a.value.offset({out[0], 0, out[2], out[3]});
  float total[kLanes] = {};
#pragma unroll
  for (int first = 0; first < kRounds; first += kBatch) {
    Sample samples[kBatch];
#pragma unroll
    for (int round = first; round < first + kBatch; ++round) {
      if (round < kRounds)
        samples[round - first].load(a, head, round * kSlots + slot, places[round]);
    }
#pragma unroll
    for (int round = first; round < first + kBatch; ++round) {
      if (round < kRounds) samples[round - first].add_to(total, weights[round]);
    }
  }
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) total[lane] = over_slots(total[lane], plus);
  if (exists && slot == 0) a.y.store_pack(a.y.offset(out), total);
}
