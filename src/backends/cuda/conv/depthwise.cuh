// Depthwise convolution. A thread makes kRunY x kRunX pixels of kPackLanes channels, and loads each
// input that they share once.
#pragma once

#include "backends/cuda/conv/store.cuh"
#include "backends/cuda/device/loaded.cuh"

constexpr int kLanes = kPackLanes;
constexpr int kSpanX = (kRunX - 1) * kStrideX + (kWindowX - 1) * kDilationX + 1;

/// One line of a thread's input.
struct Line {
  using Stored = decltype(Args::x)::stored;

  Loaded<Stored, kLanes> pixels[kSpanX];

  FOVEAL_DEVICE void load(const Args& a, int image, int y, int left, int channel) {
    const Stored* first = a.x.data + a.x.offset({image, y, left, channel});
#pragma unroll
    for (int column = 0; column < kSpanX; ++column) {
      pixels[column] = {};
      if (u32(y) < u32(a.x.size[1]) && u32(left + column) < u32(a.x.size[2]))
        pixels[column].load(first + column * a.x.stride[2]);
    }
  }

  FOVEAL_DEVICE float at(int column, int lane) const { return pixels[column][lane]; }
};

/// The first of a thread's results.
struct Corner {
  int image;
  int top;
  int left;
  int channel;
};

FOVEAL_DEVICE Corner find_corner(const Args& a) {
  auto tiles = a.y;
  tiles.size[1] = (tiles.size[1] + kRunY - 1) / kRunY;
  tiles.size[2] = (tiles.size[2] + kRunX - 1) / kRunX;
  tiles.size[3] = kOutputs;
  const auto tile = tiles.unravel<kLanes>(thread_index());
  return {tile[0], tile[1] * kRunY, tile[2] * kRunX, tile[3]};
}

/// Holds all of its results at once.
FOVEAL_DEVICE void depthwise(const Args& a) {
  constexpr int kSpanY = (kRunY - 1) * kStrideY + (kWindowY - 1) * kDilationY + 1;
  const auto [image, top, left, channel] = find_corner(a);

  // Small windows wait in registers for the input; large ones are loaded as they are needed.
  constexpr bool kHeld = kTaps * kLanes <= 100;
  float held[kHeld ? kTaps : 1][kLanes];
  float accumulators[kRunY * kRunX][kLanes];
#pragma unroll
  for (int tap = 0; tap < (kHeld ? kTaps : 0); ++tap)
    a.w.load_pack(tap * kOutputs + channel, held[tap]);
#pragma unroll
  for (int result = 0; result < kRunY * kRunX; ++result)
    a.bias.load_pack(channel, accumulators[result]);
  await_inputs(a.releases_early);
  if (image >= a.y.size[0]) return;

#pragma unroll
  for (int line = 0; line < kSpanY; ++line) {
    Line inputs;
    inputs.load(a, image, top * kStrideY + line - a.pad_top, left * kStrideX - a.pad_left, channel);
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
          const float input =
              inputs.at(item / kLanes * kStrideX + tap_x * kDilationX, item % kLanes);
          accumulators[run_y * kRunX + item / kLanes][item % kLanes] +=
              input * held[kHeld ? tap : 0][item % kLanes];
        }
      }
    }
  }

  Pixel pixels[kRunY * kRunX];
#pragma unroll
  for (int result = 0; result < kRunY * kRunX; ++result) {
    pixels[result] = Pixel::at(a, image, top + result / kRunX, left + result % kRunX);
    activate(a, pixels[result], channel, accumulators[result]);
  }
  Writer writer;
#pragma unroll
  for (int result = 0; result < kRunY * kRunX; ++result)
    writer.store(a, pixels[result], channel, accumulators[result]);
  writer.finish(a);
}

/// Walks down its rows in a loop, with the weights and the few unfinished rows in registers. Its
/// code is short enough for the instruction cache. There is no dilation.
FOVEAL_DEVICE void sliding(const Args& a) {
  constexpr int kPending = (kWindowY + kStrideY - 1) / kStrideY;
  constexpr int kRounds = kRunY + kPending - 1;
  const auto [image, top, left, channel] = find_corner(a);
  float weights[kTaps][kLanes];
  float bias[kLanes];
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) a.w.load_pack(tap * kOutputs + channel, weights[tap]);
  a.bias.load_pack(channel, bias);
  await_inputs(a.releases_early);
  if (image >= a.y.size[0]) return;

  Line lines[kStrideY];
  const auto load_lines = [&, image = image, top = top, left = left, channel = channel](int round) {
#pragma unroll
    for (int line = 0; line < kStrideY; ++line) {
      // A branch would keep these loads from starting before the arithmetic.
      const int y = round < kRounds ? (top + round) * kStrideY + line - a.pad_top : -1;
      lines[line].load(a, image, y, left * kStrideX - a.pad_left, channel);
    }
  };
  load_lines(0);
  // Row `round - age` is in accumulators[age].
  float accumulators[kPending][kRunX][kLanes] = {};
  Writer writer;
#pragma unroll 1
  for (int round = 0; round < kRounds; ++round) {
    float inputs[kStrideY][kSpanX][kLanes];
#pragma unroll
    for (int item = 0; item < kStrideY * kSpanX * kLanes; ++item) {
      const int line = item / kLanes / kSpanX;
      inputs[line][item / kLanes % kSpanX][item % kLanes] =
          lines[line].at(item / kLanes % kSpanX, item % kLanes);
    }
    load_lines(round + 1);

#pragma unroll
    for (int age = kPending - 1; age >= 0; --age) {
#pragma unroll
      for (int item = 0; item < kRunX * kLanes; ++item) {
        const int column = item / kLanes;
        const int lane = item % kLanes;
        float sum = age == 0 ? bias[lane] : accumulators[age > 0 ? age - 1 : 0][column][lane];
#pragma unroll
        for (int tap = 0; tap < kStrideY * kWindowX; ++tap) {
          if (age * kStrideY * kWindowX + tap >= kTaps) break;
          sum += inputs[tap / kWindowX][column * kStrideX + tap % kWindowX][lane] *
                 weights[age * kStrideY * kWindowX + tap][lane];
        }
        accumulators[age][column][lane] = sum;
      }
    }

    if (round < kPending - 1) continue;
    Pixel pixels[kRunX];
#pragma unroll
    for (int column = 0; column < kRunX; ++column) {
      pixels[column] = Pixel::at(a, image, top + round - (kPending - 1), left + column);
      activate(a, pixels[column], channel, accumulators[kPending - 1][column]);
    }
#pragma unroll
    for (int column = 0; column < kRunX; ++column)
      writer.store(a, pixels[column], channel, accumulators[kPending - 1][column]);
  }
  writer.finish(a);
}
