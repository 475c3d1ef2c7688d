// Tensors whose elements follow from their position.
#pragma once

/// Keeps x on the diagonals `a.lowest` to `a.highest` of the last two axes, and zeroes the rest.
template <class A>
FOVEAL_DEVICE void band(const A& a) {
  if (thread_index() >= a.y.count()) return;
  constexpr int kRank = decltype(a.y)::rank;
  const auto place = a.y.unravel(thread_index());
  const int diagonal = place[kRank - 1] - place[kRank - 2];
  const auto value = a.x.get(place);
  a.y.set(place, diagonal >= a.lowest && diagonal <= a.highest ? value : decltype(value){0});
}

/// The classes lie along the last axis. An index outside them gives a row that is all off.
template <class A>
FOVEAL_DEVICE void one_hot(const A& a) {
  if (thread_index() >= a.y.count()) return;
  constexpr int kLast = decltype(a.y)::rank - 1;
  const auto place = a.y.unravel(thread_index());
  auto index = static_cast<i64>(a.indices.get(place));
  if (index < 0) index += a.y.size[kLast];
  a.y.set(place, a.values.load(index == place[kLast] ? a.values.stride[0] : 0));
}
