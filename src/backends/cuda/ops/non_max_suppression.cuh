// ONNX's NonMaxSuppression. A problem is one class of one image. Each ends with its survivors'
// indices in a row of `a.kept`, and their number in `a.counts`.
#pragma once

#include "backends/cuda/ops/counting.cuh"
#include "vision/overlap_math.h"

using foveal::vision::Corners;

template <class A>
FOVEAL_DEVICE Corners box_of(const A& a, int problem, int index) {
  const int image = problem / a.scores.size[1];
  float at[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) at[i] = a.boxes.get({image, index, i});
  return a.centred != 0 ? foveal::vision::from_centre(at[0], at[1], at[2], at[3])
                        : foveal::vision::ordered({at[0], at[1], at[2], at[3]});
}

/// 0 for a box that is no candidate.
template <class A>
FOVEAL_DEVICE u32 rank_of_box(const A& a, int problem, int index) {
  const float score = a.scores.get({problem / a.scores.size[1], problem % a.scores.size[1], index});
  if (score != score) a.fault.raise(Fault::not_a_number);
  return a.filters == 0 || score > a.least_score ? foveal::vision::rank_of(score) : 0;
}

template <class A>
FOVEAL_DEVICE void list_survivors(const A& a) {
  const int problem = blockIdx.x;
  const int first = counted_before(a.counts.data);
  for (int i = threadIdx.x; i < a.counts.data[problem]; i += kThreads) {
    a.y.set({first + i, 0}, problem / a.classes);
    a.y.set({first + i, 1}, problem % a.classes);
    a.y.set({first + i, 2}, a.kept.get({problem, i}));
  }
}
