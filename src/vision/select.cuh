// Hands a block its candidates in order, a round at a time, without ever holding them all.
//
// A source has `visit(floor, take)`, which the whole block calls, and which calls `take(key)` from
// some thread once for each candidate. It may skip those whose key is below `floor`. Keys differ,
// and are above 0.
#pragma once

#include "vision/overlap_math.h"

namespace foveal::vision {

/// A block's shared memory for select_round(). A round holds kThreads keys at most.
struct Selection {
  static constexpr int kDigitBits = 8;
  static constexpr int kDigits = 1 << kDigitBits;

  Key found[kThreads];
  Key sorted[kThreads];
  u32 histogram[kDigits];
  u32 count;
  u32 digit;
  u32 above_digit;
};

struct Round {
  int size;
  /// No candidate is left after these.
  bool is_last;
};

/// Copies keys from `floor` to `ceiling` while they fit, and returns how many there are.
template <class Source>
FOVEAL_DEVICE u32 gather_keys(const Source& source, Key floor, Key ceiling, Selection& shared) {
  __syncthreads();
  if (threadIdx.x == 0) shared.count = 0;
  __syncthreads();
  source.visit(floor, [&](Key key) {
    if (key < floor || key > ceiling) return;
    const u32 slot = atomicAdd(&shared.count, 1U);
    if (slot < kThreads) shared.found[slot] = key;
  });
  __syncthreads();
  return shared.count;
}

/// Finds the digit that holds the first key past the best `room`, and how many keys lie above it.
FOVEAL_DEVICE void find_digit(Selection& shared, u32 room) {
  constexpr int kPerLane = Selection::kDigits / 32;
  if (threadIdx.x >= 32) return;
  const int lane = static_cast<int>(threadIdx.x);
  const int top = Selection::kDigits - 1 - lane * kPerLane;
  u32 own = 0;
  for (int i = 0; i < kPerLane; ++i) own += shared.histogram[top - i];
  u32 through = own;
  for (int distance = 1; distance < 32; distance *= 2) {
    const u32 earlier = __shfl_up_sync(kWholeWarp, through, distance);
    if (lane >= distance) through += earlier;
  }
  u32 above = through - own;
  if (above > room || through <= room) return;
  int digit = top;
  while (above + shared.histogram[digit] <= room) above += shared.histogram[digit--];
  shared.digit = digit;
  shared.above_digit = above;
}

/// Where more than a round of keys lie at or below `ceiling`: a floor that leaves at least half a
/// round and at most a whole one. A radix select, from the top digit down.
template <class Source>
FOVEAL_DEVICE Key find_floor(const Source& source, Key ceiling, Selection& shared) {
  Key prefix = 0;
  u32 taken = 0;
  for (int shift = 64 - Selection::kDigitBits;; shift -= Selection::kDigitBits) {
    __syncthreads();
    for (u32 i = threadIdx.x; i < Selection::kDigits; i += kThreads) shared.histogram[i] = 0;
    __syncthreads();
    source.visit(prefix, [&](Key key) {
      const Key digit = (key - prefix) >> shift;
      if (key >= prefix && key <= ceiling && digit < Selection::kDigits) {
        atomicAdd(&shared.histogram[digit], 1U);
      }
    });
    __syncthreads();
    find_digit(shared, kThreads - taken);
    __syncthreads();
    taken += shared.above_digit;
    prefix += Key{shared.digit} << shift;
    // The last digit holds one key, so there the round is full.
    if (taken >= kThreads / 2) return prefix + (Key{1} << shift);
  }
}

/// Sorts by counting the keys above each one: at this size that beats a network's many barriers.
FOVEAL_DEVICE void sort_keys(Selection& shared, int count) {
  int team = 1;
  while (team < 32 && count * team * 2 <= kThreads) team *= 2;
  const int index = static_cast<int>(threadIdx.x) / team;
  const int member = static_cast<int>(threadIdx.x) % team;
  const Key own = index < count ? shared.found[index] : 0;
  int place = 0;
  if (index < count) {
#pragma unroll 8
    for (int other = member; other < count; other += team) place += shared.found[other] > own;
  }
  for (int distance = team / 2; distance > 0; distance /= 2) {
    place += __shfl_xor_sync(kWholeWarp, place, distance);
  }
  if (index < count && member == 0) shared.sorted[place] = own;
  __syncthreads();
}

/// Puts the best keys that are at most `ceiling` in `shared.sorted`, best first.
template <class Source>
FOVEAL_DEVICE Round select_round(const Source& source, Key ceiling, Selection& shared) {
  u32 count = gather_keys(source, 1, ceiling, shared);
  const bool is_last = count <= kThreads;
  if (!is_last) count = gather_keys(source, find_floor(source, ceiling, shared), ceiling, shared);
  sort_keys(shared, static_cast<int>(count));
  return {static_cast<int>(count), is_last};
}

}  // namespace foveal::vision
