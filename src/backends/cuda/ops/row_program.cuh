// What the generated run_stages() is made of. kGroup neighbouring threads share a row, and each
// holds kPacks packs of it. Every tensor is [rows..., pieces, width], and a row is its last two
// axes.
#pragma once

#include "backends/cuda/device/loaded.cuh"

constexpr int kRank = decltype(Args::y)::rank;
constexpr int kLength = kPieces * kWidth;
constexpr float kInverseLength = 1.0F / kLength;
constexpr int kRowPacks = kLength / kLanes;

struct Share {
  float at[kPacks][kLanes];

  template <class Visit>
  static FOVEAL_DEVICE void each(Visit visit) {
#pragma unroll
    for (int item = 0; item < kPacks * kLanes; ++item) visit(item / kLanes, item % kLanes);
  }

  FOVEAL_DEVICE void operator*=(const Share& other) {
    each([&](int pack, int lane) { at[pack][lane] *= other.at[pack][lane]; });
  }
  FOVEAL_DEVICE void operator+=(const Share& other) {
    each([&](int pack, int lane) { at[pack][lane] += other.at[pack][lane]; });
  }
};

class Row {
 public:
  /// Where each pack lies in a gathered tensor.
  struct Sources {
    index_t at[kPacks];
  };

  FOVEAL_DEVICE explicit Row(const Args& a) : member_(threadIdx.x % kGroup) {
    auto rows = a.y;
    rows.size[kRank - 2] = rows.size[kRank - 1] = 1;
    const auto row = static_cast<index_t>(static_cast<uindex_t>(thread_index()) / kGroup);
    // A thread past the last row repeats the first, since it must still take part in the shuffles.
    exists_ = row < rows.count();
    start_ = rows.unravel(exists_ ? row : 0);
  }

  /// The host has ordered them so that neighbouring threads read neighbouring words.
  template <class T>
  FOVEAL_DEVICE Share weights(const T& from) const {
    constexpr int kWord = kLanes < 4 ? kLanes : 4;
    Share share;
#pragma unroll
    for (int word = 0; word < kPacks * kLanes / kWord; ++word) {
      float values[kWord];
      from.load_pack((word * kGroup + member_) * kWord, values);
#pragma unroll
      for (int item = word * kWord; item < (word + 1) * kWord; ++item)
        share.at[item / kLanes][item % kLanes] = values[item % kWord];
    }
    return share;
  }

  /// `x` has one more axis, along which `table` selects.
  template <class T, class Table>
  FOVEAL_DEVICE Sources sources(const T& x, const Table& table) const {
    Sources sources;
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      const Index<kRank> index = place(pack);
      sources.at[pack] = table.get(index) * x.stride[kRank];
#pragma unroll
      for (int axis = 0; axis < kRank; ++axis) sources.at[pack] += index[axis] * x.stride[axis];
    }
    return sources;
  }

  template <class T>
  FOVEAL_DEVICE Share gather(const T& x, const Sources& sources) const {
    Loaded<typename T::stored, kLanes> loaded[kPacks];
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) loaded[pack].load(x.data + sources.at[pack]);
    Share share;
    Share::each([&](int pack, int lane) { share.at[pack][lane] = loaded[pack][lane]; });
    return share;
  }

  template <class Evaluate>
  FOVEAL_DEVICE Share map(Share share, Evaluate evaluate) const {
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) evaluate(place(pack), share.at[pack]);
    return share;
  }

  /// The variance comes from a second sum, since the mean of squares cancels where the mean is
  /// large.
  FOVEAL_DEVICE Share standardize(Share share, bool centred, float epsilon) const {
    if (centred) {
      const float sum = sum_of(share, [](float value) { return value; });
      // The correction makes it the exact quotient where there is one, as for a constant row.
      const float estimate = sum * kInverseLength;
      const float mean = fmaf(fmaf(-estimate, kLength, sum), kInverseLength, estimate);
      Share::each([&](int pack, int lane) { share.at[pack][lane] -= mean; });
    }
    const float squares = sum_of(share, [](float value) { return value * value; });
    const float factor = rsqrtf(squares * kInverseLength + epsilon);
    Share::each([&](int pack, int lane) { share.at[pack][lane] *= factor; });
    return share;
  }

  template <class T>
  FOVEAL_DEVICE void store(const T& to, const Share& share) const {
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      if (exists_ && holds(pack)) to.store_pack(to.offset(place(pack)), share.at[pack]);
    }
  }

 private:
  FOVEAL_DEVICE bool holds(int pack) const {
    return (pack + 1) * kGroup <= kRowPacks || pack * kGroup + member_ < kRowPacks;
  }

  /// A pack past the row's end reads its first instead of branching.
  FOVEAL_DEVICE Index<kRank> place(int pack) const {
    const u32 element = holds(pack) ? (pack * kGroup + member_) * kLanes : 0;
    Index<kRank> index = start_;
    index[kRank - 2] = kPieces > 1 ? element / kWidth : 0;
    index[kRank - 1] = kPieces > 1 ? element % kWidth : element;
    return index;
  }

  template <class Term>
  FOVEAL_DEVICE float sum_of(const Share& share, Term term) const {
    float sums[kPacks] = {};
    Share::each([&](int pack, int lane) { sums[pack] += term(share.at[pack][lane]); });
    float sum = 0;
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) sum += holds(pack) ? sums[pack] : 0.0F;
#pragma unroll
    for (int distance = (kGroup < 32 ? kGroup : 32) / 2; distance > 0; distance /= 2)
      sum += __shfl_xor_sync(kWholeWarp, sum, distance);
    if constexpr (kGroup > 32) {
      __shared__ float of_warp[kThreads / 32];
      if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = sum;
      __syncthreads();
      sum = 0;
#pragma unroll
      for (int warp = 0; warp < kGroup / 32; ++warp)
        sum += of_warp[threadIdx.x / kGroup * (kGroup / 32) + warp];
      __syncthreads();
    }
    return sum;
  }

  int member_;
  bool exists_;
  Index<kRank> start_;
};

FOVEAL_DEVICE void row_norm(const Args& a) { run_stages<Share>(a, Row(a)); }
