// A window that slides over any of the axes. A tap outside the input reads the nearest element
// instead of branching, so that the loads of a window are in flight together.
#pragma once

#include "backends/cuda/ops/numbers.cuh"

// As in pool.cpp.
enum { kMax, kAverage, kNorm, kLocalResponse };

constexpr int kRank = decltype(Args::x)::rank;

struct WindowTap {
  Index<kRank> place;
  bool inside = true;
  bool inside_padding = true;
};

FOVEAL_DEVICE WindowTap tap_of(const Args& a, const Index<kRank>& out, int number) {
  WindowTap tap{out};
#pragma unroll
  for (int axis = kRank - 1; axis >= 0; --axis) {
    if (!slides(axis)) continue;
    const int size = a.x.size[axis];
    const int at =
        out[axis] * step(axis) - before(a, axis) + number % window(axis) * dilation(axis);
    number /= window(axis);
    tap.place[axis] = clamp_index(at, size);
    tap.inside &= is_inside(at, size);
    tap.inside_padding &= at < size + after(a, axis);
  }
  return tap;
}

/// `found` is the tap that holds the maximum.
template <class Value>
FOVEAL_DEVICE void accumulate(const WindowTap& tap, int number, Value value, Value& total,
                              int& found) {
  if constexpr (kKind == kMax && kHasIndices) {
    if (tap.inside && (found < 0 || value > total || value != value)) {
      total = value;
      found = number;
    }
  } else if constexpr (kKind == kMax) {
    // Without dilation, the nearest element is in the window anyway.
    total = larger(total, tap.inside || !kDilated ? value : lowest<Value>());
  } else {
    if constexpr (kKind != kAverage) {
      value = kPower == 2 ? value * value : pow(fabs(value), Value{kPower});
    }
    if (tap.inside) total += value;
  }
}

template <class A>
FOVEAL_DEVICE void pool(const A& a) {
  using Value = typename decltype(a.x)::value;
  if (thread_index() >= a.y.count() / kLanes) return;
  const auto out = a.y.template unravel<kLanes>(thread_index());
  Value total[kLanes];
  int found[kLanes];
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    total[lane] = kKind == kMax ? lowest<Value>() : Value{0};
    found[lane] = -1;
  }
  int counted = 0;
#pragma unroll kUnroll
  for (int number = 0; number < kTaps; ++number) {
    const WindowTap tap = tap_of(a, out, number);
    Value values[kLanes];
    a.x.load_pack(a.x.offset(tap.place), values);
    counted += kCountsPadding ? tap.inside_padding : tap.inside;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      accumulate(tap, number, values[lane], total[lane], found[lane]);
    }
  }

#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    if constexpr (kKind == kAverage) {
      total[lane] *= 1 / static_cast<Value>(larger(counted, 1));
    } else if constexpr (kKind == kNorm) {
      total[lane] = kPower == 2 ? sqrt(total[lane]) : pow(total[lane], 1 / Value{kPower});
    } else if constexpr (kKind == kLocalResponse) {
      const Value energy = a.bias + a.alpha / kTaps * total[lane];
      total[lane] = a.x.load(a.x.offset(out) + lane) / pow(energy, static_cast<Value>(a.beta));
    }
  }
  a.y.store_pack(a.y.offset(out), total);

  if constexpr (kHasIndices) {
    const WindowTap tap = tap_of(a, out, larger(found[0], 0));
    i64 flat = 0;
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) flat += i64{tap.place[axis]} * index_stride(a, axis);
    a.indices.set(out, flat);
  }
}
