// What gathering and scattering share. A thread has a place among kRank axes. `a.indices` has one
// axis more, along which lie kDepth indices, and the indexed tensor has the kDepth axes they
// select.
#pragma once

constexpr int kRank = decltype(Args::indices)::rank - 1;

template <class T, int kPlaceRank>
FOVEAL_DEVICE index_t offset_of(const T& tensor, const Index<kPlaceRank>& place) {
  index_t total = 0;
#pragma unroll
  for (int axis = 0; axis < kRank; ++axis) total += place[axis] * tensor.stride[axis];
  return total;
}

struct Selection {
  Index<kDepth> positions{};
  bool valid = true;

  /// Reads the indices at `place`, and raises a fault if one lies outside `indexed`.
  template <class T, int kPlaceRank>
  FOVEAL_DEVICE Selection(const Args& a, const T& indexed, const Index<kPlaceRank>& place) {
    const index_t first = offset_of(a.indices, place);
#pragma unroll
    for (int depth = 0; depth < kDepth; ++depth) {
      const i64 index = a.indices.load(first + depth * a.indices.stride[kRank]);
      const int size = indexed.size[kRank + depth];
      valid &= index >= -size && index < size;
      positions[depth] = static_cast<int>(index < 0 ? index + size : index);
    }
    if (!valid) indexed.fault.raise(Fault::bad_index);
  }

  template <class T, int kPlaceRank>
  FOVEAL_DEVICE index_t offset(const T& tensor, const Index<kPlaceRank>& place) const {
    index_t total = offset_of(tensor, place);
#pragma unroll
    for (int depth = 0; depth < kDepth; ++depth) {
      total += positions[depth] * tensor.stride[kRank + depth];
    }
    return total;
  }
};
