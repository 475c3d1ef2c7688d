// Depthwise convolution. A thread makes kRunY x kRunX pixels of kPackLanes channels, and loads each
// input that they share once.
#pragma once

#include "backends/cuda/conv/store.cuh"

FOVEAL_DEVICE void depthwise(const Args& a) {
  constexpr int kLanes = kPackLanes;
  constexpr int kSpanY = (kRunY - 1) * kStrideY + (kWindowY - 1) * kDilationY + 1;
  constexpr int kSpanX = (kRunX - 1) * kStrideX + (kWindowX - 1) * kDilationX + 1;
  auto tiles = a.y;
  tiles.size[1] = (tiles.size[1] + kRunY - 1) / kRunY;
  tiles.size[2] = (tiles.size[2] + kRunX - 1) / kRunX;
  tiles.size[3] = kOutputs;
  const auto tile = tiles.unravel<kLanes>(thread_index());
  const int channel = tile[3];
  const int top = tile[1] * kRunY;
  const int left = tile[2] * kRunX;

  // Small windows wait in registers for the input; large ones are loaded as they are needed.
  constexpr bool kHeld = kTaps * kLanes <= 100;
  float held[kHeld ? kTaps : 1][kLanes];
  float sums[kRunY * kRunX][kLanes];
#pragma unroll
  for (int tap = 0; tap < (kHeld ? kTaps : 0); ++tap)
    a.w.load_pack(tap * kOutputs + channel, held[tap]);
#pragma unroll
  for (int result = 0; result < kRunY * kRunX; ++result) a.bias.load_pack(channel, sums[result]);
  await_inputs();
  if (tile[0] >= a.y.size[0]) return;

#pragma unroll
  for (int line = 0; line < kSpanY; ++line) {
    const int y = top * kStrideY + line - a.pad_top;
    using Stored = Pack<typename decltype(a.x)::stored, kLanes>;
    Stored inputs[kSpanX];
#pragma unroll
    for (int column = 0; column < kSpanX; ++column) {
      const int x = left * kStrideX + column - a.pad_left;
      inputs[column] = Stored{};
      if (u32(y) < u32(a.x.size[1]) && u32(x) < u32(a.x.size[2])) {
        inputs[column] =
            *reinterpret_cast<const Stored*>(a.x.data + a.x.offset({tile[0], y, x, channel}));
      }
    }
#pragma unroll
    for (int run_y = 0; run_y < kRunY; ++run_y) {
      const int reach = line - run_y * kStrideY;
      if (reach < 0 || reach % kDilationY != 0 || reach / kDilationY >= kWindowY) continue;
#pragma unroll
      for (int tap_x = 0; tap_x < kWindowX; ++tap_x) {
        const int tap = reach / kDilationY * kWindowX + tap_x;
        if (!kHeld) a.w.load_pack(tap * kOutputs + channel, held[0]);
#pragma unroll
        for (int item = 0; item < kRunX * kLanes; ++item) {
          const Stored& input = inputs[item / kLanes * kStrideX + tap_x * kDilationX];
          sums[run_y * kRunX + item / kLanes][item % kLanes] +=
              static_cast<float>(input.at[item % kLanes]) * held[kHeld ? tap : 0][item % kLanes];
        }
      }
    }
  }

  Pixel pixels[kRunY * kRunX];
#pragma unroll
  for (int result = 0; result < kRunY * kRunX; ++result) {
    pixels[result] = Pixel::at(a, tile[0], top + result / kRunX, left + result % kRunX);
    activate(a, pixels[result], channel, sums[result]);
  }
  Writer writer;
#pragma unroll
  for (int result = 0; result < kRunY * kRunX; ++result)
    writer.store(a, pixels[result], channel, sums[result]);
  writer.finish(a);
}
