// The first step of suppress_by_matrix.cuh.
#pragma once

#include "backends/cuda/ops/sort.cuh"
#include "backends/cuda/ops/suppress_by_matrix.cuh"

template <class A>
FOVEAL_DEVICE void sort_boxes(const A& a) {
  sort_runs(a, [&](int problem, int index) { return rank_of_box(a, problem, index); });
}

/// `a.order` gets -1 for the boxes that are no candidates, which come last.
template <class A>
FOVEAL_DEVICE void merge_boxes(const A& a) {
  merge_runs(a, [&](int problem, int place, int index) {
    a.order.set({problem, place}, rank_of_box(a, problem, index) != 0 ? index : -1);
    sorted_boxes(a, problem)[place] = box_of(a, problem, index);
  });
}
