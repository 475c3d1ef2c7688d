#pragma once

#include "backends/cuda/ops/indexing.cuh"

FOVEAL_DEVICE void gather(const Args& a) {
  if (thread_index() >= a.y.count() / kLanes) return;
  const auto place = a.y.unravel<kLanes>(thread_index());
  const Selection selection(a, a.x, place);
  decltype(a.x)::value values[kLanes] = {};
  if (selection.valid) a.x.load_pack(selection.offset(a.x, place), values);
  a.y.store_pack(a.y.offset(place), values);
}
