// Caps and masks attention scores [..., queries, keys] in place.
#pragma once

template <class A>
FOVEAL_DEVICE void mask_scores(const A& a) {
  if (thread_index() >= a.scores.count()) return;
  constexpr int kKeyAxis = decltype(a.scores)::rank - 1;
  const auto place = a.scores.unravel(thread_index());
  auto score = a.scores.get(place);
  if (a.softcap > 0) score = a.softcap * tanh(score / a.softcap);
  bool allowed = !kCausal || place[kKeyAxis] <= a.first_query + place[kKeyAxis - 1];
  if constexpr (kHasMask) {
    // A mask may be shorter than the keys, and then hides the rest.
    if (place[kKeyAxis] >= a.mask.size[kKeyAxis]) {
      allowed = false;
    } else if constexpr (kBooleanMask) {
      allowed = allowed && a.mask.get(place);
    } else {
      score += a.mask.get(place);
    }
  }
  a.scores.set(place, allowed ? score : -infinity());
}
