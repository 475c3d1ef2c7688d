// Running sums or products along the last axis, with kGroup threads (1 or 32) on each line.
#pragma once

FOVEAL_DEVICE void scan(const Args& a) {
  using Value = decltype(a.x)::value;
  constexpr int kLast = decltype(a.x)::rank - 1;
  const auto combine = [](Value p, Value q) -> Value { return kProduct ? p * q : p + q; };
  const int length = a.x.size[kLast];
  const index_t start = thread_index() / kGroup;
  if (start >= a.x.count() / length) return;
  auto place = a.x.unravel(start * length);
  const int member = static_cast<int>(threadIdx.x % kGroup);

  const Value identity = kProduct ? 1 : 0;
  Value carried = identity;
  for (int base = 0; base < length; base += kGroup) {
    const int position = base + member;
    place[kLast] = position - kExclusive;
    Value value = position < length && position >= kExclusive ? a.x.get(place) : identity;
#pragma unroll
    for (int distance = 1; distance < kGroup; distance *= 2) {
      const Value before = __shfl_up_sync(kWholeWarp, value, distance);
      if (member >= distance) value = combine(before, value);
    }
    value = combine(carried, value);
    place[kLast] = position;
    if (position < length) a.y.set(place, value);
    carried = kGroup > 1 ? __shfl_sync(kWholeWarp, value, kGroup - 1) : value;
  }
}
