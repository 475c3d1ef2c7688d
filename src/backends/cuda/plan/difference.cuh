#pragma once

/// Adds the squares of y's error to sums[0], and those of the expected values to sums[1].
FOVEAL_DEVICE void add_difference(const Args& a) {
  float error = 0;
  float size = 0;
  for (index_t position = thread_index(); position < a.y.count();
       position += gridDim.x * kThreads) {
    const auto index = a.y.unravel(position);
    const float expected = a.expected.get(index);
    // Noise can take an epilogue out of its domain.
    if (!(fabsf(expected) < kLargestHalf / 2)) continue;
    const float difference = a.y.get(index) - expected;
    error += difference * difference;
    size += expected * expected;
  }
  const auto add = [](float x, float y) { return x + y; };
  error = reduce_warp(error, add);
  size = reduce_warp(size, add);
  if (threadIdx.x % 32 == 0) {
    atomicAdd(a.sums.data, error);
    atomicAdd(a.sums.data + 1, size);
  }
}
