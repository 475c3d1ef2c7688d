// NonMaxSuppression for a few problems with thousands of survivors, as in a region proposal
// network. The whole GPU sorts the boxes and compares all pairs; one block then only has bits to
// combine.
#pragma once

#include "backends/cuda/ops/non_max_suppression.cuh"

// As in non_max_suppression.cpp.
constexpr int kMostBoxes = 32768;

template <class A>
FOVEAL_DEVICE Corners* sorted_boxes(const A& a, int problem) {
  return reinterpret_cast<Corners*>(a.sorted.data + problem * a.sorted.stride[0]);
}

/// Bit b of `a.beaten_by[problem, w, i]`: box 32 w + b comes before box i and overlaps it too much.
/// Words past box i's own are not written.
template <class A>
FOVEAL_DEVICE void compare_boxes(const A& a) {
  __shared__ Corners others[32];
  const int count = a.order.size[1];
  const int problem = blockIdx.z;
  const int word = blockIdx.y;
  const int first = blockIdx.x * kThreads;
  if (first + kThreads <= word * 32 || a.order.get({problem, first}) < 0) return;
  const Corners* boxes = sorted_boxes(a, problem);
  if (threadIdx.x < 32) others[threadIdx.x] = boxes[min(word * 32 + int(threadIdx.x), count - 1)];
  __syncthreads();

  const int own = first + threadIdx.x;
  if (own >= count || own < word * 32) return;
  const Corners box = boxes[own];
  u32 beaten = 0;
#pragma unroll 8
  for (int bit = 0; bit < 32; ++bit) {
    beaten |= u32{foveal::vision::overlap(others[bit], box) > a.most_overlap} << bit;
  }
  if (own / 32 == word) beaten &= (1U << own % 32) - 1;
  a.beaten_by.set({problem, word, own}, beaten);
}

/// Takes kThreads boxes at a time. A box survives if no survivor beats it, and repeating that rule
/// settles on the greedy answer in as many turns as the longest chain of overlaps.
template <class A>
FOVEAL_DEVICE void settle_boxes(const A& a) {
  constexpr int kWarps = kThreads / 32;
  __shared__ u32 survivors[kMostBoxes / 32];
  __shared__ u32 by_turns[2][kWarps];
  const int count = a.order.size[1];
  const int limit = a.kept.size[1];
  const int problem = blockIdx.x;
  const int warp = threadIdx.x / 32;

  int kept = 0;
  for (int first = 0; first < count && kept < limit && a.order.get({problem, first}) >= 0;
       first += kThreads) {
    const int own = first + threadIdx.x;
    const int index = own < count ? a.order.get({problem, own}) : -1;
    u32 beaten = index < 0;
    u32 near[kWarps] = {};
    if (index >= 0) {
#pragma unroll 16
      for (int word = 0; word < first / 32; ++word) {
        beaten |= a.beaten_by.get({problem, word, own}) & survivors[word];
      }
#pragma unroll
      for (int word = 0; word < kWarps; ++word) {
        if (word <= warp) near[word] = a.beaten_by.get({problem, first / 32 + word, own});
      }
    }

    bool alive = beaten == 0;
    bool changed = true;
    for (int turn = 0;; turn ^= 1) {
      const u32 bits = __ballot_sync(kWholeWarp, alive);
      if (threadIdx.x % 32 == 0) by_turns[turn][warp] = survivors[first / 32 + warp] = bits;
      if (__syncthreads_or(changed) == 0) break;
      u32 beaten_now = beaten;
#pragma unroll
      for (int word = 0; word < kWarps; ++word) beaten_now |= near[word] & by_turns[turn][word];
      changed = alive != (beaten_now == 0);
      alive = beaten_now == 0;
    }

    const Prefix prefix = scan_block(alive);
    if (alive && kept + prefix.before < limit) a.kept.set({problem, kept + prefix.before}, index);
    kept = min(kept + prefix.total, limit);
  }
  if (threadIdx.x == 0) a.counts.data[problem] = kept;
}
