// Greedy non-maximum suppression by one block of at most 512 threads, for any number of candidates.
//
// A problem is a source (select.cuh) that also has:
//   Item load(Key)                   whatever keep() needs, with a member `Contender contender`
//   bool suppresses(Corners, Corners)
//   void keep(int slot, const Item&)
#pragma once

#include "vision/select.cuh"

namespace foveal::vision {

constexpr int kWarps = kThreads / 32;

template <class Take>
FOVEAL_DEVICE void for_each_bit(u32 bits, Take take) {
#pragma unroll 1
  for (; bits != 0; bits &= bits - 1) take(__ffs(static_cast<int>(bits)) - 1);
}

struct Contest {
  Corners boxes[kThreads];
  int groups[kThreads];
  /// A triangle of 32 x 32 squares. Bit b of lane i in square w of band n: box 32 w + b comes
  /// before box 32 n + i, and suppresses it if it survives itself.
  u32 beaten_by[kWarps * (kWarps + 1) / 2][32];
  /// The bits of the survivors, by turns.
  u32 alive[2][kWarps];
};

/// A warp takes a 32 x 32 square of the triangle at a time.
template <class Problem>
FOVEAL_DEVICE void compare_pairs(const Problem& problem, Contest& shared, int count) {
  const int words = (count + 31) / 32;
  for (int square = static_cast<int>(threadIdx.x) / 32; square < words * (words + 1) / 2;
       square += kWarps) {
    int band = 0;
    int word = square;
    while (word > band) word -= ++band;
    const int own = band * 32 + static_cast<int>(threadIdx.x) % 32;
    if (own >= count) continue;
    const Corners box = shared.boxes[own];
    const int group = shared.groups[own];
    // A branchless pass first: few pairs share a group and touch, and only those cost a division.
    u32 near = 0;
#pragma unroll 8
    for (int bit = 0; bit < 32; ++bit) {
      const Corners other = shared.boxes[word * 32 + bit];
      const bool touches = (shared.groups[word * 32 + bit] == group) & (other.x1 < box.x2) &
                           (box.x1 < other.x2) & (other.y1 < box.y2) & (box.y1 < other.y2);
      near |= u32{touches} << bit;
    }
    if (word == band) near &= (1U << own % 32) - 1;
    u32 beaten = 0;
    for_each_bit(near, [&](int bit) {
      beaten |= u32{problem.suppresses(shared.boxes[word * 32 + bit], box)} << bit;
    });
    shared.beaten_by[square][own % 32] = beaten;
  }
}

/// A box survives if no survivor beats it. Repeating that rule for all boxes at once settles on the
/// greedy answer, in as many turns as the longest chain of overlaps. Returns the survivors' bits.
FOVEAL_DEVICE const u32* settle(Contest& shared, bool eligible) {
  const int warp = static_cast<int>(threadIdx.x) / 32;
  bool alive = eligible;
  bool changed = true;
  for (int turn = 0;; turn ^= 1) {
    const u32 bits = __ballot_sync(kWholeWarp, alive);
    if (threadIdx.x % 32 == 0) shared.alive[turn][warp] = bits;
    if (__syncthreads_or(changed) == 0) return shared.alive[turn];
    u32 beaten = 0;
    if (eligible) {
      for (int word = 0; word <= warp; ++word) {
        beaten |= shared.beaten_by[warp * (warp + 1) / 2 + word][threadIdx.x % 32] &
                  shared.alive[turn][word];
      }
    }
    changed = alive != (eligible && beaten == 0);
    alive = eligible && beaten == 0;
  }
}

/// Keeps up to `limit` of the best `max_candidates`, and returns how many. `earlier` is global
/// memory for `limit` contenders, or null to suppress nothing. Boxes that do not touch never
/// suppress each other.
template <class Problem>
FOVEAL_DEVICE int suppress(const Problem& problem, int limit, int max_candidates,
                           Contender* earlier) {
  __shared__ Selection selection;
  __shared__ Contest contest;
  const int thread = static_cast<int>(threadIdx.x);
  int kept = 0;
  Key ceiling = ~Key{0};
  for (int seen = 0; seen < max_candidates && kept < limit;) {
    const Round round = select_round(problem, ceiling, selection);
    const int count = lesser(round.size, max_candidates - seen);
    if (count == 0) break;
    ceiling = selection.sorted[count - 1] - 1;
    seen += count;

    bool eligible = thread < count;
    decltype(problem.load(0)) item{};
    if (eligible) item = problem.load(selection.sorted[thread]);
    int place = thread;
    int survivors = count;
    if (earlier != nullptr) {
      const Contender own = item.contender;
      contest.boxes[thread] = own.box;
      contest.groups[thread] = own.group;
      for (int i = 0; i < kept && eligible; ++i) {
        eligible = earlier[i].group != own.group || !problem.suppresses(earlier[i].box, own.box);
      }
      __syncthreads();
      compare_pairs(problem, contest, count);
      const u32* alive = settle(contest, eligible);
      const u32 bits = alive[thread / 32];
      eligible = (bits >> thread % 32 & 1) != 0;
      place = __popc(bits & ((1U << thread % 32) - 1));
      survivors = 0;
#pragma unroll
      for (int word = 0; word < kWarps; ++word) {
        survivors += __popc(alive[word]);
        if (word < thread / 32) place += __popc(alive[word]);
      }
    }
    if (eligible && place < limit - kept) {
      problem.keep(kept + place, item);
      if (earlier != nullptr && !round.is_last) earlier[kept + place] = item.contender;
    }
    kept += lesser(survivors, limit - kept);
    if (round.is_last) break;
  }
  return kept;
}

}  // namespace foveal::vision
