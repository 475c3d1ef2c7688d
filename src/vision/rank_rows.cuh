// The first of detection's two kernels: reads every score once, and leaves each row's best.
//
// a.scores [B,N,C] with C = kClasses, and a.objectness [B,N,1] if kHasObjectness. kTeam lanes share
// a row, and each loads kLanes classes at a time. The threshold is a.table's if kHasTable, else
// a.min_score. a.ranks [B,2,N rounded up to 4] gets each row's rank_of(score), or 0 if it does not
// pass, and then its best column, or -1 if several pass under multi_label. Nor does a row pass
// if is_wanted() is false of its class, which with kFiltersIds is in a.class_ids [B,N,1].
#pragma once

#include "vision/decode_math.h"

namespace foveal::vision {

template <class T, class Combine>
FOVEAL_DEVICE T reduce_team(T value, Combine combine) {
#pragma unroll
  for (int distance = kTeam / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

/// Calls `take(number, column)` for this lane's share of a row, with the loads issued ahead.
template <class Scores, class Take>
FOVEAL_DEVICE void read_share(const Scores& scores, index_t row, int member, Take take) {
  constexpr int kPacks = kClasses / kLanes;
  constexpr int kTurns = (kPacks + kTeam - 1) / kTeam;
  constexpr int kAhead = kTurns * kLanes <= 48 ? kTurns : 32 / kLanes;
#pragma unroll 1
  for (int first = 0; first < kTurns; first += kAhead) {
    Pack<typename Scores::stored, kLanes> packs[kAhead];
#pragma unroll
    for (int turn = 0; turn < kAhead; ++turn) {
      const int pack = lesser((first + turn) * kTeam + member, kPacks - 1);
      const index_t step = kLanes > 1 ? kLanes : scores.stride[2];
      packs[turn] = *reinterpret_cast<const Pack<typename Scores::stored, kLanes>*>(
          scores.data + row + pack * step);
    }
#pragma unroll
    for (int turn = 0; turn < kAhead; ++turn) {
      const int pack = (first + turn) * kTeam + member;
      if (pack >= kPacks) break;
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        take(static_cast<float>(packs[turn].at[lane]), pack * kLanes + lane);
      }
    }
  }
}

/// Every lane of the team gets the row's best.
FOVEAL_DEVICE void merge_team(Best& best) {
#pragma unroll
  for (int distance = kTeam / 2; distance > 0; distance /= 2) {
    const float number = __shfl_xor_sync(kWholeWarp, best.number, distance);
    const int column = __shfl_xor_sync(kWholeWarp, best.column, distance);
    if (decoding().multi_label) {
      const float runner_up = __shfl_xor_sync(kWholeWarp, best.runner_up, distance);
      best.runner_up = greater(greater(best.runner_up, runner_up), lesser(best.number, number));
    }
    if (number > best.number || (number == best.number && column < best.column)) {
      best.number = number;
      best.column = column;
    }
  }
}

}  // namespace foveal::vision

template <class A>
FOVEAL_DEVICE void rank_rows(const A& a) {
  using namespace foveal::vision;
  const Decoding rule = decoding();
  const int rows = a.scores.size[1];
  const int blocks_an_image = (a.ranks.size[2] + kThreads / kTeam - 1) / (kThreads / kTeam);
  const int image = static_cast<int>(blockIdx.x / blocks_an_image);
  const int member = static_cast<int>(threadIdx.x % kTeam);
  const int slot =
      static_cast<int>(blockIdx.x % blocks_an_image * (kThreads / kTeam) + threadIdx.x / kTeam);
  // Lanes past the end repeat the last row, since they take part in the shuffles.
  const int row = lesser(slot, rows - 1);
  const index_t start = image * a.scores.stride[0] + row * a.scores.stride[1];

  float threshold = 0;
  bool wanted = true;
  if constexpr (kHasTable) {
    const ImageRow& entry = reinterpret_cast<const ImageRow*>(a.table.data)[image];
    threshold = entry.min_score;
    wanted = entry.max_detections > 0;
  } else {
    threshold = a.min_score;
  }
  RowScale scale;
  if constexpr (kHasObjectness) {
    scale.has_objectness = true;
    scale.objectness = static_cast<float>(a.objectness.get({{image, row, 0}}));
  }

  Best best;
  float largest = -infinity();
  read_share(a.scores, start, member, [&](float number, int column) {
    best.add(rule, number, column);
    largest = max_nan(largest, number);
  });
  merge_team(best);
  if (rule.activation == Activation::softmax) {
    scale.largest = reduce_team(largest, [](float x, float y) { return greater(x, y); });
    float sum = 0;
    read_share(a.scores, start, member,
               [&](float number, int) { sum += expf(number - scale.largest); });
    scale.sum = reduce_team(sum, [](float x, float y) { return x + y; });
  }

  const float score = class_score(rule, scale, best.number);
  if (wanted && (largest != largest || score != score)) a.ranks.fault.raise(Fault::not_a_number);
  if (member != 0 || slot >= a.ranks.size[2]) return;
  bool passed = slot < rows && best.column >= 0 && passes(rule, score, threshold);
  const bool several =
      rule.multi_label && passes(rule, class_score(rule, scale, best.runner_up), threshold);
  if constexpr (kFiltersIds) {
    const auto id = static_cast<float>(a.class_ids.get({{image, row, 0}}));
    passed &= is_wanted(class_from(id) + rule.class_offset);
  } else {
    passed &= several || is_wanted(best.column + rule.class_offset);
  }
  a.ranks.set({{image, 0, slot}}, passed ? static_cast<int>(rank_of(score)) : 0);
  a.ranks.set({{image, 1, slot}}, several ? -1 : best.column);
}
