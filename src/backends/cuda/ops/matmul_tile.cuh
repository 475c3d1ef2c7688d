// What both matrix products share: y = a b', with a as [batch..., M, K] and b as [batch..., N, K].
// A block of 256 threads makes a 64 x 64 tile of y.
#pragma once

constexpr int kTile = 64;
constexpr int kRank = decltype(Args::y)::rank;
constexpr int kRowAxis = kRank - 2;
constexpr int kLastAxis = kRank - 1;

/// The first element of this block's tile of y.
FOVEAL_DEVICE Index<kRank> tile_corner(const Args& a) {
  Index<kRank> corner{};
  u32 rest = blockIdx.x;
#pragma unroll
  for (int axis = kRank - 1; axis >= 0; --axis) {
    const int step = axis >= kRowAxis ? kTile : 1;
    const u32 count = (a.y.size[axis] + step - 1) / step;
    corner[axis] = static_cast<int>(rest % count) * step;
    rest /= count;
  }
  return corner;
}

/// Carries 64 rows by kDepth of one factor through registers, so that the next part is on its way
/// while this one is multiplied. Threads and packs run along K if kAlongDepth, else along the rows.
template <class Factor, int kDepth, bool kAlongDepth, int kLanes>
class SharedStage {
 public:
  using Part = Pack<typename Factor::stored, kLanes>;

  FOVEAL_DEVICE SharedStage(const Factor& factor, Index<kRank> corner, int first_row)
      : factor_(factor), first_row_(first_row) {
    corner[kRowAxis] = corner[kLastAxis] = 0;
    start_ = factor.offset(corner);
  }

  /// Elements past the factor's edges are zero.
  FOVEAL_DEVICE void fetch(int first_depth) {
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      const int row = first_row_ + (kAlongDepth ? outer(part) : inner());
      const int depth = first_depth + (kAlongDepth ? inner() : outer(part));
      parts_[part] = Part{};
      if (row < factor_.size[kRowAxis] && depth < factor_.size[kLastAxis]) {
        parts_[part] =
            *reinterpret_cast<const Part*>(factor_.data + start_ + row * factor_.stride[kRowAxis] +
                                           depth * factor_.stride[kLastAxis]);
      }
    }
  }

  /// Calls put(outer, inner, pack) for what was fetched. `inner` is on the axis that packs run
  /// along.
  template <class Put>
  FOVEAL_DEVICE void deliver(Put put) const {
#pragma unroll
    for (int part = 0; part < kParts; ++part) put(outer(part), inner(), parts_[part]);
  }

 private:
  static constexpr int kParts = kTile * kDepth / kLanes / kThreads;
  static constexpr u32 kPacksAcross = (kAlongDepth ? kDepth : kTile) / kLanes;

  static FOVEAL_DEVICE int outer(int part) {
    return static_cast<int>(threadIdx.x / kPacksAcross + part * (kThreads / kPacksAcross));
  }
  static FOVEAL_DEVICE int inner() { return static_cast<int>(threadIdx.x % kPacksAcross) * kLanes; }

  const Factor& factor_;
  int first_row_;
  index_t start_;
  Part parts_[kParts];
};
