// A thread's share of a row of `a.x`. rows.h says how the rows are laid out.
#pragma once

#include "backends/cuda/ops/numbers.cuh"

using Value = decltype(Args::x)::value;
constexpr int kRank = decltype(Args::x)::rank;
using Place = Index<kRank>;

/// The rows that one thread works on. Results come one a lane; along a row they are all equal.
constexpr int kRowsAtOnce = kLaneAxis < kKept ? kLanes : 1;

class Row {
 public:
  FOVEAL_DEVICE explicit Row(const Args& args) : a_(args) {
    const u32 thread = threadIdx.x;
    const u32 group = a_.group;
    const u32 spread = a_.spread;
    const u32 row =
        blockIdx.x * (kThreads / group) + thread / (spread * group) * spread + thread % spread;
    member_ = static_cast<int>(thread / spread % group);
    // A thread past the last row repeats it, since it must still take part in the shuffles.
    exists_ = row < static_cast<u32>(a_.rows);
    unravel<0, kKept>(exists_ ? row : a_.rows - 1, start_);
  }

  FOVEAL_DEVICE const Place& start() const { return start_; }
  /// True in one thread of each row.
  FOVEAL_DEVICE bool leads() const { return exists_ && member_ == 0; }

  /// Where an operand has its number for the whole row of `lane`.
  template <class T>
  FOVEAL_DEVICE index_t offset(const T& tensor, int lane) const {
    index_t total = kRowsAtOnce > 1 ? lane * tensor.stride[kKept - 1] : 0;
#pragma unroll
    for (int axis = 0; axis < kKept; ++axis) total += start_[axis] * tensor.stride[axis];
    return total;
  }

  /// Calls visit(place, values, inside) for this thread's packs. A load past the row's end reads
  /// its last pack instead of branching, so that kUnroll loads are in flight together.
  template <int kUnroll, class Visit>
  FOVEAL_DEVICE void each(Visit visit) const {
    const int first = member_ + (a_.slices > 1 ? static_cast<int>(blockIdx.y) * a_.group : 0);
#pragma unroll kUnroll
    for (int base = 0; base < a_.length; base += a_.group * a_.slices) {
      Place place = start_;
      unravel<kKept, kRank>(smaller(base + first, a_.length - 1), place);
      Value values[kLanes];
      a_.x.load_pack(a_.x.offset(place), values);
      visit(place, values, exists_ && base + first < a_.length);
    }
  }

  /// Combines map(value, lane, place) over the row. Without kForAll, only the thread that leads
  /// gets the result.
  template <int kUnroll, bool kForAll = true, class V, class Map, class Combine>
  FOVEAL_DEVICE void fold(V (&result)[kLanes], V identity, Map map, Combine combine) const {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) result[lane] = identity;
    each<kUnroll>([&](const Place& place, const Value(&values)[kLanes], bool inside) {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        const V mapped = map(values[lane], lane, place);
        result[lane] = combine(result[lane], inside ? mapped : identity);
      }
    });
#pragma unroll
    for (int lane = kRowsAtOnce; lane < kLanes; ++lane)
      result[0] = combine(result[0], result[lane]);
    exchange<kForAll>(result, combine);
#pragma unroll
    for (int lane = kRowsAtOnce; lane < kLanes; ++lane) result[lane] = result[0];
  }

 private:
  template <int kBegin, int kEnd>
  FOVEAL_DEVICE void unravel(u32 position, Place& place) const {
#pragma unroll
    for (int axis = kEnd - 1; axis >= kBegin; --axis) {
      const int lanes = axis == kLaneAxis ? kLanes : 1;
      const u32 size = a_.x.size[axis] / lanes;
      place[axis] = static_cast<int>(axis == kBegin ? position : position % size) * lanes;
      if (axis > kBegin) position /= size;
    }
  }

  template <bool kForAll, class V, class Combine>
  FOVEAL_DEVICE void exchange(V (&result)[kLanes], Combine combine) const {
    const int span = a_.spread * a_.group;
    for (int distance = a_.spread; distance < span && distance < 32; distance *= 2) {
#pragma unroll
      for (int lane = 0; lane < kRowsAtOnce; ++lane) {
        // The plus widens bool and the narrow integers to a type that can be shuffled.
        const auto other = __shfl_xor_sync(kWholeWarp, +result[lane], distance);
        result[lane] = combine(result[lane], static_cast<V>(other));
      }
    }
    if (span <= 32) return;

    __shared__ V partial[kRowsAtOnce][kThreads];
    const int thread = static_cast<int>(threadIdx.x);
#pragma unroll
    for (int lane = 0; lane < kRowsAtOnce; ++lane) partial[lane][thread] = result[lane];
    __syncthreads();
    if (kForAll || member_ == 0) {
      const int first = (thread & -span) + thread % 32;
#pragma unroll
      for (int lane = 0; lane < kRowsAtOnce; ++lane) result[lane] = partial[lane][first];
      for (int warp = 32; warp < span; warp += 32) {
#pragma unroll
        for (int lane = 0; lane < kRowsAtOnce; ++lane) {
          result[lane] = combine(result[lane], partial[lane][first + warp]);
        }
      }
    }
    if (kForAll) __syncthreads();
  }

  const Args& a_;
  Place start_{};
  int member_;
  bool exists_;
};

struct Itself {
  FOVEAL_DEVICE Value operator()(Value value, int, const Place&) const { return value; }
};

struct Plus {
  template <class V>
  FOVEAL_DEVICE V operator()(V p, V q) const {
    return p + q;
  }
};

template <bool kLarger>
struct Extreme {
  template <class V>
  FOVEAL_DEVICE V operator()(V p, V q) const {
    return kLarger ? larger(p, q) : smaller(p, q);
  }
};
