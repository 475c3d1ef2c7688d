#pragma once

/// Adds in place along the last axis.
FOVEAL_DEVICE void add_bias(const Args& a) {
  if (thread_index() >= a.y.count()) return;
  const auto place = a.y.unravel(thread_index());
  a.y.set(place, a.y.get(place) + a.bias.get({{place[decltype(a.y)::rank - 1]}}));
}
