// A block of one warp scales one row of a.in [N,D] to length 1.
#pragma once

#include "vision/crop_math.h"

FOVEAL_DEVICE void normalize_rows(const Args& a) {
  using namespace foveal::vision;
  const int row = static_cast<int>(blockIdx.x);
  const int lane = static_cast<int>(threadIdx.x);
  float squares = 0;
  for (int column = lane; column < a.in.size[1]; column += kThreads) {
    const auto value = static_cast<float>(a.in.get({row, column}));
    squares += value * value;
  }
  squares = reduce_warp(squares, [](float x, float y) { return x + y; });
  if (!is_finite(squares)) a.out.fault.raise(Fault::not_a_number);
  const float scale = unit_scale(squares);
  for (int column = lane; column < a.in.size[1]; column += kThreads) {
    a.out.set({row, column}, static_cast<float>(a.in.get({row, column})) * scale);
  }
}
