// A stable merge sort of many rows at once, which keeps only the best of each. See sort.h.
#pragma once

#include "vision/overlap_math.h"

/// The bits of a value, arranged to order as the value does. NaN is largest.
template <class T>
FOVEAL_DEVICE auto ordered_bits(T value) {
  if constexpr (is_same<T, float>) {
    return value != value ? ~0U : foveal::vision::rank_of(value);
  } else if constexpr (is_same<T, double>) {
    const auto bits = static_cast<u64>(__double_as_longlong(value + 0.0));
    return value != value ? ~0ULL : (bits >> 63) != 0 ? ~bits : bits | 1ULL << 63;
  } else if constexpr (sizeof(T) == 8) {
    return static_cast<u64>(value) ^ (is_same<T, i64> ? 1ULL << 63 : 0);
  } else {
    return static_cast<u32>(value) ^ (is_same<T, u32> ? 0 : 1U << 31);
  }
}

/// Larger is better, and a tie goes to the lower index. All zeros is padding, worse than any.
template <int kWords>
struct SortEntry {
  u64 word[kWords];

  static FOVEAL_DEVICE SortEntry of(u32 rank, u32 index) { return {{u64{rank} << 32 | ~index}}; }
  static FOVEAL_DEVICE SortEntry of(u64 rank, u32 index) { return {{rank, ~index}}; }

  FOVEAL_DEVICE int index() const { return static_cast<int>(~static_cast<u32>(word[kWords - 1])); }
  FOVEAL_DEVICE bool is_padding() const { return static_cast<u32>(word[kWords - 1]) == 0; }
  FOVEAL_DEVICE bool beats(const SortEntry& other) const {
    if (kWords == 2 && word[0] != other.word[0]) return word[0] > other.word[0];
    return word[kWords - 1] > other.word[kWords - 1];
  }
};

using Sorted = SortEntry<kRankWords>;

template <class Runs>
FOVEAL_DEVICE Sorted* run_at(const Runs& runs, int row, int run) {
  return reinterpret_cast<Sorted*>(runs.data + row * runs.stride[0] + run * runs.stride[1]);
}

/// Cuts rows into runs of `1 << a.width_bits`, and sorts as many as fit a tile with one bitonic
/// network. `rank(row, index)` is an element's ordered_bits().
template <class A, class Rank>
FOVEAL_DEVICE void sort_runs(const A& a, Rank rank) {
  __shared__ Sorted tile[kTile];
  const int width = 1 << a.width_bits;
  const int runs = a.to.size[1];
  const u32 first_run = blockIdx.x * (kTile >> a.width_bits);

  for (int slot = threadIdx.x; slot < kTile; slot += kThreads) {
    const u32 run = first_run + (slot >> a.width_bits);
    const int row = run / runs;
    const u32 index = run % runs * width + (slot & (width - 1));
    const bool exists = row < a.to.size[0] && index < a.length;
    tile[slot] = exists ? Sorted::of(rank(row, static_cast<int>(index)), index) : Sorted{};
  }
  __syncthreads();

  for (int span = 2; span <= width; span *= 2) {
    for (int gap = span / 2; gap > 0; gap /= 2) {
#pragma unroll
      for (int turn = 0; turn < kTile / 2 / kThreads; ++turn) {
        const int pair = turn * kThreads + threadIdx.x;
        const int low = (pair & -gap) * 2 + (pair & (gap - 1));
        // Mirroring the first step lets every comparison point the same way.
        const int high = gap == span / 2 ? low ^ (span - 1) : low + gap;
        const Sorted first = tile[low];
        const Sorted second = tile[high];
        if (second.beats(first)) {
          tile[low] = second;
          tile[high] = first;
        }
      }
      __syncthreads();
    }
  }

  for (int slot = threadIdx.x; slot < kTile; slot += kThreads) {
    const u32 run = first_run + (slot >> a.width_bits);
    const int place = slot & (width - 1);
    if (run / runs < a.to.size[0] && place < a.to.size[2]) {
      run_at(a.to, run / runs, run % runs)[place] = tile[slot];
    }
  }
}

/// Merges groups of kWays runs. An entry's place is the number that beat it, found by searching all
/// the group's runs at once. The last pass calls `emit(row, place, index)`.
template <class A, class Emit>
FOVEAL_DEVICE void merge_runs(const A& a, Emit emit) {
  const int runs = a.from.size[1];
  const int length = a.from.size[2];
  if (thread_index() >= a.from.count() / kRankWords) return;
  const int row = thread_index() / length / runs;
  const int run = thread_index() / length % runs;
  const int position = thread_index() % length;
  const Sorted own = run_at(a.from, row, run)[position];
  const int first = run / kWays * kWays;
  const int ways = min(runs - first, kWays);
  const Sorted* group = run_at(a.from, row, first);

  // Only the last run has padding, which stays at the end of the group.
  int place = (run - first) * length + position;
  if (!own.is_padding()) {
    int better[kWays] = {};
    for (int step = 1 << (31 - __clz(length)); step > 0; step /= 2) {
      place = 0;
#pragma unroll
      for (int way = 0; way < kWays; ++way) {
        const int next = better[way] + step;
        if (way < ways && next <= length && group[way * index_t{length} + next - 1].beats(own)) {
          better[way] = next;
        }
        place += better[way];
      }
      if (place >= a.to.size[2]) break;
    }
  }

  if (runs <= kWays) {
    if (place < a.to.size[2]) emit(row, place, own.index());
    return;
  }
  Sorted* merged = run_at(a.to, row, run / kWays);
  if (place < a.to.size[2]) merged[place] = own;
  const int filled = ways * length;
  for (int spare = filled + (run - first) * length + position; spare < a.to.size[2];
       spare += filled) {
    merged[spare] = {};
  }
}
