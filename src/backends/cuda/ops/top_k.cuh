// TopK along the last axis.
#pragma once

#include "backends/cuda/ops/sort.cuh"

template <class T, int kRank>
FOVEAL_DEVICE index_t offset_in_row(const Tensor<T, kRank>& tensor, int row, int index) {
  index_t offset = index * tensor.stride[kRank - 1];
#pragma unroll
  for (int axis = kRank - 2; axis >= 0; --axis) {
    offset += (axis == 0 ? row : row % tensor.size[axis]) * tensor.stride[axis];
    if (axis > 0) row /= tensor.size[axis];
  }
  return offset;
}

template <class A>
FOVEAL_DEVICE void top_k_sort(const A& a) {
  sort_runs(a, [&](int row, int index) {
    const auto rank = ordered_bits(a.x.load(offset_in_row(a.x, row, index)));
    return a.largest != 0 ? rank : ~rank;
  });
}

template <class A>
FOVEAL_DEVICE void top_k_merge(const A& a) {
  merge_runs(a, [&](int row, int place, int index) {
    a.values.store(offset_in_row(a.values, row, place), a.x.load(offset_in_row(a.x, row, index)));
    a.indices.store(offset_in_row(a.indices, row, place), index);
  });
}
