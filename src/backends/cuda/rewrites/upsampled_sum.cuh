// The sum of several bilinear upsamplings. A thread walks down kRun pixels of a column. For each
// source it keeps the lines above and below, which are already interpolated across.
#pragma once

#include "backends/cuda/device/loaded.cuh"
#include "backends/cuda/ops/numbers.cuh"

struct Line {
  float at[kLanes];

  /// `out` is the result's pixel, and `row` the source's line.
  FOVEAL_DEVICE void load(const Args& a, int index, const Index<4>& out, int row) {
    const auto x = source(a, index);
    const float position = out[2] * step_x(a, index) + origin_x(a, index);
    const float whole = floorf(position);
    Loaded<decltype(Args::x0)::stored, kLanes> sides[2];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int column = clamp_index(static_cast<int>(whole) + side, x.size[2]);
      sides[side].load(x.data + x.offset({out[0], clamp_index(row, x.size[1]), column, out[3]}));
    }
    const float rest = position - whole;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane)
      at[lane] = (1 - rest) * sides[0][lane] + rest * sides[1][lane];
  }
};

FOVEAL_DEVICE void upsampled_sum(const Args& a) {
  auto runs = a.y;
  runs.size[1] = (runs.size[1] + kRun - 1) / kRun;
  if (thread_index() >= runs.count() / kLanes) return;
  Index<4> out = runs.unravel<kLanes>(thread_index());
  out[1] *= kRun;

  Line above[kSources];
  Line below[kSources];
  int rows[kSources];
#pragma unroll
  for (int index = 0; index < kSources; ++index) {
    rows[index] = static_cast<int>(floorf(out[1] * step_y(a, index) + origin_y(a, index)));
    above[index].load(a, index, out, rows[index]);
    below[index].load(a, index, out, rows[index] + 1);
  }
#pragma unroll 1
  for (const int end = min(out[1] + kRun, a.y.size[1]); out[1] < end; ++out[1]) {
    float total[kLanes] = {};
#pragma unroll
    for (int index = 0; index < kSources; ++index) {
      const float position = out[1] * step_y(a, index) + origin_y(a, index);
#pragma unroll 1
      while (position >= rows[index] + 1) {
        above[index] = below[index];
        below[index].load(a, index, out, ++rows[index] + 1);
      }
      const float rest = position - rows[index];
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        total[lane] += (1 - rest) * above[index].at[lane];
        total[lane] += rest * below[index].at[lane];
      }
    }
    a.y.store_pack(a.y.offset(out), total);
  }
}
