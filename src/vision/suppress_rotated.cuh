// NMS of rotated boxes, between detection's two kernels. No box waits for another's fate, so all
// are compared at once. The losers' ranks become 0, and keep_best.cuh then suppresses nothing.
//
// a.list [B,N,8] holds each image's RotatedContenders in any order, and a.counts [B] their number.
#pragma once

#include "vision/keep_best.cuh"
#include "vision/rotated_math.h"

/// A block lists one image's candidates. Reads what detect() does, and a.angles [B,N,1].
template <class A>
FOVEAL_DEVICE void list_rotated(const A& a) {
  using namespace foveal::vision;
  __shared__ u32 count;
  const int image = static_cast<int>(blockIdx.x);
  const ImageRow row = reinterpret_cast<const ImageRow*>(a.table.data)[image];
  auto* list = reinterpret_cast<RotatedContender*>(a.list.data + image * a.list.stride[0]);
  const DetectProblem<A> problem{{a, image, row.min_score, row.max_overlap}, row, nullptr, nullptr};
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  problem.visit(1, [&](Key key) {
    const Detection found = problem.load(key).detection;
    const auto angle = static_cast<float>(a.angles.get({{image, found.index, 0}}));
    list[atomicAdd(&count, 1U)] = rotated_contender(decoding(), row, found, angle, key);
  });
  __syncthreads();
  if (threadIdx.x == 0) a.counts.set({{image}}, static_cast<int>(count));
}

/// A warp takes one candidate at a time. blockIdx.y is the image.
template <class A>
FOVEAL_DEVICE void suppress_rotated(const A& a) {
  using namespace foveal::vision;
  const Decoding rule = decoding();
  const int image = static_cast<int>(blockIdx.y);
  const int lane = static_cast<int>(threadIdx.x) % 32;
  const int count = a.counts.get({{image}});
  const float threshold = reinterpret_cast<const ImageRow*>(a.table.data)[image].max_overlap;
  const auto* list =
      reinterpret_cast<const RotatedContender*>(a.list.data + image * a.list.stride[0]);
  const int warps = static_cast<int>(gridDim.x) * kWarps;
  for (int index = static_cast<int>(thread_index() / 32); index < count; index += warps) {
    const RotatedContender own = list[index];
    int above = 0;
    bool lost = false;
    for (int first = 0; first < count && !lost; first += 32) {
      const RotatedContender other = list[lesser(first + lane, count - 1)];
      const bool is_better = first + lane < count && other.key > own.key;
      const bool beats = is_better && suppresses(rule, other, own, threshold);
      above += __popc(__ballot_sync(kWholeWarp, is_better));
      lost = __ballot_sync(kWholeWarp, beats) != 0 || above >= rule.max_candidates;
    }
    if (lost && lane == 0) a.ranks.set({{image, 0, static_cast<int>(index_in(own.key))}}, 0);
  }
}
