// Convolution for few pixels, where time is latency. A block's warps split the sum between them.
// Each holds its weights in registers before the input is ready, then loads all its input at once,
// straight into tensor-core fragments.
//
// A unit is 32 channels of one tap. A lane loads 8 neighbouring channels of input and of weights
// alike; which product of the sum they land in does not matter.
#pragma once

#include "backends/cuda/conv/store.cuh"

constexpr int kWarps = kThreads / 32;
constexpr int kUnitsPerTap = (kInputs + 31) / 32;
constexpr int kUnits = kWeightTaps * kUnitsPerTap;
constexpr int kUnitsEach = (kUnits + kWarps - 1) / kWarps;
constexpr int kBlocks = kWidth / 8;
constexpr int kSlices = (kOutputs + kWidth - 1) / kWidth;
/// Floats a row of partial sums, skewed across the banks.
constexpr int kRowPitch = kWidth % 16 == 0 ? kWidth + 8 : kWidth;
constexpr int kPairs = kRows * 16 * kWidth / 2;
constexpr int kPairsEach = (kPairs + kThreads - 1) / kThreads;

FOVEAL_DEVICE void split(const Args& a) {
  using Eight = Pack<u32, 4>;
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int first_channel = blockIdx.x % kSlices * kWidth;
  const int first_pixel = blockIdx.x / kSlices * kRows * 16;

  Eight weights[kUnitsEach][kBlocks];
  index_t sources[kUnitsEach][kRows * 2];
#pragma unroll
  for (int item = 0; item < kUnitsEach; ++item) {
    const int unit = warp * kUnitsEach + item;
    const bool exists = kUnits % kWarps == 0 || unit < kUnits;
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const index_t at =
          (index_t(first_channel / 8 + block) * kUnits + (exists ? unit : 0)) * 32 + lane;
      weights[item][block] = reinterpret_cast<const Eight*>(a.w.data)[at];
    }
    const int tap = kWeightParts > 1 ? unit / kUnitsPerTap % kTaps : unit / kUnitsPerTap;
    const int channel = unit % kUnitsPerTap * 32 + lane % 4 * 8;
#pragma unroll
    for (int row = 0; row < kRows * 2; ++row) {
      const Pixel pixel = Pixel::numbered(a, first_pixel + row * 8 + lane / 4);
      const int y = pixel.y * kStrideY + tap / kWindowX * kDilationY - a.pad_top;
      const int x = pixel.x * kStrideX + tap % kWindowX * kDilationX - a.pad_left;
      const bool inside = exists && pixel.inside && u32(y) < u32(a.x.size[1]) &&
                          u32(x) < u32(a.x.size[2]) && (kInputs % 32 == 0 || channel < kInputs);
      sources[item][row] = inside ? a.x.offset({pixel.image, y, x, channel}) : -1;
    }
  }
  float results[kPairsEach][2];
#pragma unroll
  for (int item = 0; item < kPairsEach; ++item) {
    a.bias.load_pack(first_channel + (item * kThreads + threadIdx.x) % (kWidth / 2) * 2,
                     results[item]);
  }
  await_inputs(a.releases_early);

  Eight inputs[kUnitsEach][kRows * 2];
#pragma unroll
  for (int item = 0; item < kUnitsEach; ++item) {
#pragma unroll
    for (int row = 0; row < kRows * 2; ++row) {
      inputs[item][row] = Eight{};
      if (sources[item][row] >= 0) {
        inputs[item][row] = *reinterpret_cast<const Eight*>(a.x.data + sources[item][row]);
      }
    }
  }
  float accumulators[kRows][kBlocks][4] = {};
#pragma unroll
  for (int step = 0; step < kUnitsEach * 2; ++step) {
    const int word = step % 2 * 2;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const Eight& upper = inputs[step / 2][row * 2];
      const Eight& lower = inputs[step / 2][row * 2 + 1];
      const u32 matrix[4] = {upper.at[word], lower.at[word], upper.at[word + 1],
                             lower.at[word + 1]};
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        const Eight& columns = weights[step / 2][block];
        multiply_16x8x16(accumulators[row][block], matrix, columns.at[word], columns.at[word + 1]);
      }
    }
  }

  using Pair = Pack<float, 2>;
  auto* partial = reinterpret_cast<Pair*>(dynamic_shared());
#pragma unroll
  for (int row = 0; row < kRows * 2; ++row) {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const float* pair = accumulators[row / 2][block] + row % 2 * 2;
      partial[((warp * kRows * 2 + row) * 8 + lane / 4) * (kRowPitch / 2) + block * 4 + lane % 4] =
          {pair[0], pair[1]};
    }
  }
  __syncthreads();

  Pixel pixels[kPairsEach];
#pragma unroll
  for (int item = 0; item < kPairsEach; ++item) {
    const int pair = item * kThreads + threadIdx.x;
    const int row = min(pair / (kWidth / 2), kRows * 16 - 1);
#pragma unroll
    for (int from = 0; from < kWarps; ++from) {
      const Pair part = partial[(from * kRows * 16 + row) * (kRowPitch / 2) + pair % (kWidth / 2)];
      results[item][0] += part.at[0];
      results[item][1] += part.at[1];
    }
    pixels[item] = Pixel::numbered(a, first_pixel + row);
    pixels[item].inside &= pair < kPairs;
    activate(a, pixels[item], first_channel + pair % (kWidth / 2) * 2, results[item]);
  }
  Writer writer;
#pragma unroll
  for (int item = 0; item < kPairsEach; ++item) {
    const int channel = first_channel + (item * kThreads + threadIdx.x) % (kWidth / 2) * 2;
    writer.store(a, pixels[item], channel, results[item]);
  }
  writer.finish(a);
}
