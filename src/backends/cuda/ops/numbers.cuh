// Comparisons and limits that work alike for floats, integers and bool.
#pragma once

template <class V>
FOVEAL_DEVICE V highest() {
  if constexpr (is_floating<V>) {
    return infinity();
  } else if constexpr (static_cast<V>(-1) < V{0}) {
    return static_cast<V>(~0ULL >> (65 - 8 * sizeof(V)));
  } else {
    return static_cast<V>(~0ULL);
  }
}

template <class V>
FOVEAL_DEVICE V lowest() {
  if constexpr (is_floating<V>) {
    return -infinity();
  } else {
    return static_cast<V>(static_cast<V>(-1) < V{0} ? -1 - highest<V>() : 0);
  }
}

/// These two keep a NaN.
template <class V>
FOVEAL_DEVICE V larger(V p, V q) {
  if constexpr (is_same<V, float>) {
    return max_nan(p, q);
  } else {
    return p > q || p != p ? p : q;
  }
}

template <class V>
FOVEAL_DEVICE V smaller(V p, V q) {
  if constexpr (is_same<V, float>) {
    return min_nan(p, q);
  } else {
    return p < q || p != p ? p : q;
  }
}

FOVEAL_DEVICE int clamp_index(int position, int size) {
  return larger(0, smaller(position, size - 1));
}

/// Use this rather than comparing a position with its clamp_index(): for sm_90, CUDA 13.0's ptxas
/// folds that comparison into VIMNMX.RELU's predicate, which then gives the wrong answer.
FOVEAL_DEVICE bool is_inside(int position, int size) {
  return static_cast<u32>(position) < static_cast<u32>(size);
}

/// The remainder that is never negative.
FOVEAL_DEVICE int wrap_index(int position, int period) {
  const int rest = position % period;
  return rest < 0 ? rest + period : rest;
}

/// Mirrors a position about the centres of the first and last elements.
FOVEAL_DEVICE int reflect_index(int position, int size) {
  const int period = larger(1, 2 * size - 2);
  const int rest = wrap_index(position, period);
  return rest < size ? rest : period - rest;
}

/// Keys' cubic convolution kernel.
FOVEAL_DEVICE float cubic_weight(float distance, float slope) {
  const float d = fabsf(distance);
  if (d <= 1.0F) return ((slope + 2.0F) * d - (slope + 3.0F)) * d * d + 1.0F;
  return d < 2.0F ? (((d - 5.0F) * d + 8.0F) * d - 4.0F) * slope : 0.0F;
}
