// The second of detection's two kernels: a block takes one image from rank_rows.cuh's ranks to its
// final boxes. Only candidates are decoded.
//
// Both entry points read a.ranks, a.scores and a.objectness as rank_rows() does, and use a.earlier
// [B,K,8] as scratch.
#pragma once

#include "vision/decode_math.h"
#include "vision/suppress.cuh"

namespace foveal::vision {

/// One image's candidates. A key's index is its row, or under multi_label row x classes + column.
template <class A>
struct Candidates {
  const A& a;
  int image;
  float min_score, max_overlap;

  FOVEAL_DEVICE const int* ranks() const { return a.ranks.data + image * a.ranks.stride[0]; }
  FOVEAL_DEVICE const int* columns() const { return ranks() + a.ranks.stride[1]; }

  template <class Take>
  FOVEAL_DEVICE void visit_classes(int row, Take& take) const {
    const Decoding rule = decoding();
    RowScale scale;
    if constexpr (kHasObjectness) {
      scale.has_objectness = true;
      scale.objectness = static_cast<float>(a.objectness.get({{image, row, 0}}));
    }
    const auto score = [&](int column) {
      return class_score(rule, scale, static_cast<float>(a.scores.get({{image, row, column}})));
    };
    constexpr int kAhead = kClasses < 16 ? kClasses : 16;
#pragma unroll 1
    for (int first = 0; first < kClasses; first += kAhead) {
      u32 passed = 0;
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        passed |= u32{passes(rule, score(lesser(first + i, kClasses - 1)), min_score)} << i;
      }
      for_each_bit(passed, [&](int i) {
        const int column = first + i;
        if (column >= kClasses || column == rule.background) return;
        if (!kOwnIds && !is_wanted(column + rule.class_offset)) return;
        take(make_key(rank_of(score(column)), row * kClasses + column));
      });
    }
  }

  template <class Take>
  FOVEAL_DEVICE void visit_row(int row, Take& take) const {
    const auto rank = static_cast<u32>(ranks()[row]);
    if (!decoding().multi_label) return take(make_key(rank, row));
    const int column = columns()[row];
    if (column < 0) return visit_classes(row, take);
    take(make_key(rank, row * kClasses + column));
  }

  /// Loads run ahead and leave only a mask, and the few rows in it are read again from the cache.
  /// That keeps the code short, which counts when one block runs it once.
  template <class Take>
  FOVEAL_DEVICE void visit(Key floor, Take take) const {
    // Enough to cover 8400 rows in one trip to memory.
    constexpr int kAhead = 5;
    const int packs = a.ranks.size[2] / 4;
    const u32 least = greater(rank_in(floor), 1U);
#pragma unroll 1
    for (int first = static_cast<int>(threadIdx.x); first < packs; first += kAhead * kThreads) {
      u32 passed = 0;
#pragma unroll
      for (int turn = 0; turn < kAhead; ++turn) {
        const int pack = first + turn * kThreads;
        const auto four = reinterpret_cast<const Pack<u32, 4>*>(ranks())[lesser(pack, packs - 1)];
#pragma unroll
        for (int i = 0; i < 4; ++i)
          passed |= u32{pack < packs && four.at[i] >= least} << (turn * 4 + i);
      }
      for_each_bit(passed,
                   [&](int bit) { visit_row((first + bit / 4 * kThreads) * 4 + bit % 4, take); });
    }
  }

  /// All but the box.
  FOVEAL_DEVICE Detection unpack(Key key) const {
    const auto index = static_cast<int>(index_in(key));
    const float score = score_of(rank_in(key));
    if (decoding().multi_label) return {{}, score, index % kClasses, index / kClasses, 0};
    return {{}, score, columns()[index], index, 0};
  }

  FOVEAL_DEVICE bool suppresses(Corners first, Corners second) const {
    return vision::suppresses(decoding(), first, second, max_overlap);
  }
};

struct Item {
  Detection detection;
  Contender contender;
};

FOVEAL_DEVICE Item to_item(const Detection& detection) {
  return {detection, contender(decoding(), detection.box, detection.class_id)};
}

/// The four numbers at `index`, whose last axis is 0.
template <class T, int kRank>
FOVEAL_DEVICE Corners read_corners(const Tensor<T, kRank>& tensor, const Index<kRank>& index) {
  const index_t at = tensor.offset(index);
  const index_t step = tensor.stride[kRank - 1];
  return {static_cast<float>(tensor.load(at)), static_cast<float>(tensor.load(at + step)),
          static_cast<float>(tensor.load(at + 2 * step)),
          static_cast<float>(tensor.load(at + 3 * step))};
}

template <class Problem>
FOVEAL_DEVICE int keep_best(const Problem& problem, int limit) {
  const Decoding rule = decoding();
  auto* earlier = reinterpret_cast<Contender*>(problem.a.earlier.data +
                                               problem.image * problem.a.earlier.stride[0]);
  return suppress(problem, limit, rule.max_candidates,
                  rule.suppression == Suppression::none ? nullptr : earlier);
}

template <class A>
struct DetectProblem : Candidates<A> {
  const ImageRow& row;
  Detection* out;
  /// Null unless Detect::dense_boxes.
  Corners* boxes;

  FOVEAL_DEVICE Item load(Key key) const {
    const A& a = this->a;
    Detection found = this->unpack(key);
    found.box = decode_box(decoding(), row, {a.canvas_width, a.canvas_height}, found.index,
                           read_corners(a.boxes, {{this->image, found.index, 0}}));
    if constexpr (kOwnIds) {
      found.class_id =
          class_from(static_cast<float>(a.class_ids.get({{this->image, found.index, 0}})));
    }
    found.class_id += decoding().class_offset;
    return to_item(found);
  }

  FOVEAL_DEVICE void keep(int slot, const Item& item) const {
    Detection found = item.detection;
    if (!is_sound(found)) this->a.out.fault.raise(Fault::not_a_number);
    if (decoding().clip) found.box = clip_box(found.box, row);
    out[slot] = found;
    if (boxes != nullptr) boxes[slot] = found.box;
  }
};

template <class A>
struct EfficientNmsProblem : Candidates<A> {
  FOVEAL_DEVICE Item load(Key key) const {
    const A& a = this->a;
    Detection found = this->unpack(key);
    const Corners t = read_corners(a.boxes, {{this->image, found.index, found.class_id, 0}});
    if constexpr (kAnchored) {
      const Corners anchor = read_corners(a.anchors, {{this->image, found.index, 0}});
      found.box = apply_anchor(decoding().coding, t, anchor);
    } else {
      found.box = to_corners(decoding().coding, t);
    }
    if (a.logits != 0) found.score = logistic(found.score);
    return to_item(found);
  }

  FOVEAL_DEVICE void keep(int slot, const Item& item) const {
    const A& a = this->a;
    const Detection& found = item.detection;
    if (!is_sound(found)) a.out_boxes.fault.raise(Fault::not_a_number);
    a.out_boxes.set({{this->image, slot, 0}}, found.box.x1);
    a.out_boxes.set({{this->image, slot, 1}}, found.box.y1);
    a.out_boxes.set({{this->image, slot, 2}}, found.box.x2);
    a.out_boxes.set({{this->image, slot, 3}}, found.box.y2);
    a.out_scores.set({{this->image, slot}}, found.score);
    a.out_classes.set({{this->image, slot}}, found.class_id);
  }
};

}  // namespace foveal::vision

/// a.table, a.boxes [B,N,4], a.class_ids [B,N,1] if kOwnIds, and a.out, dense.
template <class A>
FOVEAL_DEVICE void detect(const A& a) {
  using namespace foveal::vision;
  const int image = static_cast<int>(blockIdx.x);
  const int capacity = a.capacity;
  const ImageRow row = reinterpret_cast<const ImageRow*>(a.table.data)[image];
  auto* out = reinterpret_cast<Detection*>(a.out.data + image * a.out.stride[0]);
  auto* boxes = a.out.size[1] > capacity ? reinterpret_cast<Corners*>(out + capacity) : nullptr;
  const DetectProblem<A> problem{{a, image, row.min_score, row.max_overlap}, row, out, boxes};
  const int count = keep_best(problem, lesser(row.max_detections, capacity));
  __syncthreads();
  for (int slot = static_cast<int>(threadIdx.x); slot < capacity; slot += kThreads) {
    if (slot < count) {
      out[slot].count = count;
    } else {
      out[slot] = {{}, 0, 0, 0, count};
      if (boxes != nullptr) boxes[slot] = {};
    }
  }
}

/// a.boxes [B,N,C,4] and, if kAnchored, a.anchors [B,N,4], both perhaps broadcast.
template <class A>
FOVEAL_DEVICE void efficient_nms(const A& a) {
  using namespace foveal::vision;
  const int image = static_cast<int>(blockIdx.x);
  const int capacity = a.out_scores.size[1];
  const EfficientNmsProblem<A> problem{{a, image, a.min_score, a.max_overlap}};
  const int count = keep_best(problem, capacity);
  if (threadIdx.x == 0) a.out_count.set({{image, 0}}, count);
  for (int slot = count + static_cast<int>(threadIdx.x); slot < capacity; slot += kThreads) {
    problem.keep(slot, {});
  }
}
