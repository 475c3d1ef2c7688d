// Only updates that differ in their first axis can meet in one element, and the result is as if
// they came in that order.
#pragma once

#include "backends/cuda/ops/indexing.cuh"
#include "backends/cuda/ops/numbers.cuh"

// As in gather.cpp.
enum { kReplace, kAdd, kMultiply, kMax, kMin };

/// Notes for each element the last update that selects it.
template <class A>
FOVEAL_DEVICE void claim(const A& a) {
  if (thread_index() >= a.indices.count() / kDepth) return;
  const auto place = a.indices.unravel(thread_index() * kDepth);
  const Selection selection(a, a.last, place);
  if (selection.valid) atomicMax(a.last.data + selection.offset(a.last, place), place[0]);
}

template <class A>
FOVEAL_DEVICE void replace(const A& a) {
  if (thread_index() >= a.updates.count() / kLanes) return;
  const auto place = a.updates.template unravel<kLanes>(thread_index());
  const Selection selection(a, a.y, place);
  typename decltype(a.updates)::value values[kLanes];
  a.updates.load_pack(a.updates.offset(place), values);
  if (selection.valid && a.last.load(selection.offset(a.last, place)) == place[0]) {
    a.y.store_pack(selection.offset(a.y, place), values);
  }
}

/// One thread takes all the updates that can meet, since atomics would add them in any order.
template <class A>
FOVEAL_DEVICE void accumulate(const A& a) {
  using Value = typename decltype(a.y)::value;
  if (thread_index() >= a.updates.count() / a.updates.size[0]) return;
  auto place = a.updates.unravel(thread_index());
  for (int update = 0; update < a.updates.size[0]; ++update) {
    place[0] = update;
    const Selection selection(a, a.y, place);
    if (!selection.valid) return;
    const index_t at = selection.offset(a.y, place);
    const Value p = a.y.load(at);
    const Value q = a.updates.get(place);
    a.y.store(at, kReduction == kAdd        ? p + q
                  : kReduction == kMultiply ? p * q
                  : kReduction == kMax      ? larger(p, q)
                                            : smaller(p, q));
  }
}
