// What lets one header serve the host's compiler and NVRTC.
#pragma once

#ifdef FOVEAL_DEVICE
#define FOVEAL_SHARED FOVEAL_DEVICE
#else
#include <cmath>
#define FOVEAL_SHARED inline
#endif

namespace foveal::vision {

template <class T>
FOVEAL_SHARED T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
FOVEAL_SHARED T greater(T a, T b) {
  return a < b ? b : a;
}

/// Keeps a NaN.
template <class T>
FOVEAL_SHARED T clamped(T value, T low, T high) {
  return lesser(greater(value, low), high);
}

FOVEAL_SHARED bool is_finite(float value) { return fabsf(value) <= 3.402823466e38F; }

/// Not through `fabsf(value) >= 0`, which NVRTC 13.0's assembler can take for always true.
FOVEAL_SHARED bool is_nan(float value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

FOVEAL_SHARED float logistic(float x) { return 1.0F / (1.0F + expf(-x)); }

}  // namespace foveal::vision
