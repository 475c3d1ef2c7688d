// NonMaxSuppression with a block for each problem: for many problems, or few survivors.
#pragma once

#include "backends/cuda/ops/non_max_suppression.cuh"
#include "vision/suppress.cuh"

struct ClassProblem {
  struct ScoredBox {
    foveal::vision::Contender contender;
    int index;
  };

  const Args& a;
  int problem;

  template <class Take>
  FOVEAL_DEVICE void visit(foveal::vision::Key /*floor*/, Take take) const {
    for (int index = threadIdx.x; index < a.scores.size[2]; index += kThreads) {
      const u32 rank = rank_of_box(a, problem, index);
      if (rank != 0) take(foveal::vision::make_key(rank, index));
    }
  }

  FOVEAL_DEVICE ScoredBox load(foveal::vision::Key key) const {
    const int index = foveal::vision::index_in(key);
    return {{box_of(a, problem, index), 0}, index};
  }

  FOVEAL_DEVICE bool suppresses(Corners first, Corners second) const {
    return foveal::vision::overlap(first, second) > a.most_overlap;
  }

  FOVEAL_DEVICE void keep(int slot, const ScoredBox& item) const {
    a.kept.set({problem, slot}, item.index);
  }
};

FOVEAL_DEVICE void suppress_by_block(const Args& a) {
  const int problem = blockIdx.x;
  auto* earlier =
      reinterpret_cast<foveal::vision::Contender*>(a.earlier.data + problem * a.earlier.stride[0]);
  const int count =
      foveal::vision::suppress(ClassProblem{a, problem}, a.kept.size[1], a.scores.size[2], earlier);
  if (threadIdx.x == 0) a.counts.data[problem] = count;
}
