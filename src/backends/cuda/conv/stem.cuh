// A network's first layer, on tensor cores, from an image of any layout and float type.
//
// Shared memory holds the tile's input as 16-byte cells of kStrideX pixels with their channels
// padded. Neighbouring results then read neighbouring cells, so a line of cells is a matrix for
// ldmatrix, and two cells make one step of the sum.
#pragma once

#include "backends/cuda/conv/store.cuh"

constexpr int kTileY = kThreads / 32;
constexpr int kTileX = kRows * 16;
constexpr int kStepsPerLine = (kWindowX + 2 * kStrideX - 1) / (2 * kStrideX);
constexpr int kCellsX = kTileX + 2 * kStepsPerLine - 1;
constexpr int kCells = ((kTileY - 1) * kStrideY + kWindowY) * kCellsX;
constexpr int kCellsEach = (kCells + kThreads - 1) / kThreads;
constexpr int kWeightBytes = kWindowY * kStepsPerLine * kWeightParts * kWidth * 32;

struct Tile {
  int image;
  int top;
  int left;

  FOVEAL_DEVICE static Tile at(const Args& a, u32 tile) {
    const u32 line = tile / u32(a.tiles_x);
    return {static_cast<int>(line / u32(a.tiles_y)),
            static_cast<int>(line % u32(a.tiles_y)) * kTileY,
            static_cast<int>(tile % u32(a.tiles_x)) * kTileX};
  }
};

using Sample = typename decltype(Args::x)::stored;
using Samples = Sample[kCellsEach][kStrideX][kInputs];

FOVEAL_DEVICE void fetch(const Args& a, const Tile& tile, Samples& samples) {
#pragma unroll
  for (int item = 0; item < kCellsEach; ++item) {
    const u32 cell = item * kThreads + threadIdx.x;
    const int y = tile.top * kStrideY + cell / kCellsX - a.pad_top;
#pragma unroll
    for (int pixel = 0; pixel < kStrideX; ++pixel) {
      const int x = (tile.left + cell % kCellsX) * kStrideX + pixel - a.pad_left;
      const bool inside = cell < kCells && tile.image < a.x.size[0] && u32(y) < u32(a.x.size[1]) &&
                          u32(x) < u32(a.x.size[2]);
#pragma unroll
      for (int channel = 0; channel < kInputs; ++channel) {
        samples[item][pixel][channel] = Sample{};
        if (inside)
          samples[item][pixel][channel] = a.x.data[a.x.offset({tile.image, y, x, channel})];
      }
    }
  }
}

FOVEAL_DEVICE void stem(const Args& a) {
  const u32 shared = shared_address(dynamic_shared());
  const u32 weights = shared + kWidth * 4;
  auto* cells = reinterpret_cast<Pack<half, 8>*>(dynamic_shared() + kWidth * 4 + kWeightBytes);
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  copy_block_async<kWidth * 4, kThreads>(shared, a.bias.data + blockIdx.y * kWidth, threadIdx.x);
  copy_block_async<kWeightBytes, kThreads>(weights, a.w.data + blockIdx.y * (kWeightBytes / 2),
                                           threadIdx.x);
  commit_copies();
  await_inputs(a.releases_early);

  Samples samples;
  fetch(a, Tile::at(a, blockIdx.x), samples);
  await_copies<0>();
  Writer writer;
#pragma unroll 1
  for (int index = blockIdx.x; index < a.tiles; index += gridDim.x) {
#pragma unroll
    for (int item = 0; item < kCellsEach; ++item) {
      Pack<half, 8> cell{};
#pragma unroll
      for (int sample = 0; sample < kStrideX * kInputs; ++sample) {
        const Sample value = samples[item][sample / kInputs][sample % kInputs];
        cell.at[sample / kInputs * (8 / kStrideX) + sample % kInputs] = static_cast<half>(value);
      }
      if (item * kThreads + threadIdx.x < kCells) cells[item * kThreads + threadIdx.x] = cell;
    }
    __syncthreads();
    // The next tile's loads fly while this one is multiplied and stored.
    fetch(a, Tile::at(a, index + gridDim.x), samples);

    float accumulators[kRows][kWidth / 8][4];
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      start_from_bias(accumulators[row], reinterpret_cast<const float*>(dynamic_shared()));
    }
    const u32 corner =
        shared_address(cells) + (warp * kStrideY * kCellsX + lane % 16 + lane / 16) * 16;
#pragma unroll
    for (int step = 0; step < kWindowY * kStepsPerLine; ++step) {
      u32 matrices[kRows][4];
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const int cell = step / kStepsPerLine * kCellsX + step % kStepsPerLine * 2 + row * 16;
        load_matrices(matrices[row], corner + cell * 16);
      }
#pragma unroll
      for (int part = 0; part < kWeightParts; ++part) {
        multiply_step(accumulators, matrices, weights + (step * kWeightParts + part) * kWidth * 32);
      }
    }
    __syncthreads();

    const Tile tile = Tile::at(a, index);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const int x = tile.left + row * 16 + lane / 4;
      const Pixel pixels[2] = {Pixel::at(a, tile.image, tile.top + warp, x),
                               Pixel::at(a, tile.image, tile.top + warp, x + 8)};
      writer.store_rows(a, pixels, blockIdx.y * kWidth, accumulators[row]);
    }
  }
  writer.finish(a);
}
