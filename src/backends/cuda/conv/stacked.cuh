// Two narrow 3x3 convolutions in one kernel, as in a residual bottleneck. A block computes the
// first on its tile and a border of one pixel, keeps that in shared memory, and computes the second
// from it.
//
// As in patch.cuh, a tile is one row of positions, kPitch to a line, and a tap is a shift along it.
// Positions in the border give results that are thrown away.
#pragma once

#include "backends/cuda/conv/store.cuh"
#include "backends/cuda/device/tile.cuh"

constexpr int kPitch = kTileWidth + 4;
constexpr int kReach = 2 * kPitch + 2;
constexpr int kDepth = (kInputs + 15) / 16 * 16;
/// The positions that each convolution computes, in a warpgroup's 64s.
constexpr int kMiddleRows = ((kTileHeight + 2) * kPitch - 2 + 63) / 64 * 64;
constexpr int kResultRows = (kTileHeight * kPitch - 4 + 63) / 64 * 64;

using InputTile = SharedTile<half, kMiddleRows + kReach, kDepth>;
using MiddleTile = SharedTile<half, kMiddleRows + 64, kMiddleWidth>;
constexpr int kFirstWeightsAt = InputTile::kBytes + MiddleTile::kBytes;
constexpr int kFirstWeightBytes = kDepth * 9 * kWeightParts * kMiddleWidth * 2;
constexpr int kSecondWeightBytes = kMiddleWidth * 9 * kSecondConvParts * kWidth * 2;
constexpr int kBiasesAt = kFirstWeightsAt + kFirstWeightBytes + kSecondWeightBytes;
static_assert(kResultRows + kReach <= kMiddleRows + 64);
static_assert(kBiasesAt + (kMiddleWidth + kWidth) * 4 == kSharedBytes);

/// A warpgroup's 64 positions from the start of `tile`.
template <int kColumns, int kParts, class Tile>
FOVEAL_DEVICE void convolve(RegisterTile<1, kColumns>& sums, const Tile& tile, u32 weights,
                            int bias_at) {
  start_from_bias(sums.at[0], reinterpret_cast<const float*>(dynamic_shared() + bias_at));
  pin(sums.at);
  begin_products();
#pragma unroll
  for (int item = 0; item < Tile::kPieces / 2 * kParts * 9; ++item) {
    const int row = item % 9 / 3 * kPitch + item % 3;
    const int step = item / (kParts * 9);
#ifdef FOVEAL_WARPGROUPS
    multiply_async(sums.at[0], tile.descriptor(row, step),
                   planes_descriptor(weights, kColumns * 16) + item * kColumns * 2);
#else
    u32 left[1][4];
    load_matrices(left[0], tile.at(threadIdx.x / 32 % 4 * 16 + threadIdx.x % 16 + row,
                                   step * 2 + threadIdx.x % 32 / 16));
    multiply_step(sums.at, left, weights + item * kColumns * 32);
#endif
  }
  commit_products();
  await_products<0>();
  pin(sums.at);
}

/// The block's tile.
struct Place {
  int image;
  int top;
  int left;

  /// The pixel at a position of the tile grown by `border`.
  FOVEAL_DEVICE Pixel pixel(const Args& a, u32 position, int border) const {
    const int line = position / kPitch;
    const int column = position % kPitch;
    const int y = top - border + line;
    const int x = left - border + column;
    return Pixel::at(
        a, image, y, x,
        y >= 0 && x >= 0 && line < kTileHeight + 2 * border && column < kTileWidth + 2 * border);
  }
};

FOVEAL_DEVICE void load_input(const Args& a, const Place& place, const InputTile& tile) {
#pragma unroll 4
  for (u32 item = threadIdx.x; item < (kTileHeight + 4) * kPitch * InputTile::kPieces;
       item += kThreads) {
    const u32 position = item / InputTile::kPieces;
    const int channel = item % InputTile::kPieces * 8;
    const Pixel pixel = place.pixel(a, position, 2);
    const int bytes = pixel.inside ? max(min((kInputs - channel) * 2, 16), 0) : 0;
    copy_async(tile.at(position, channel / 8),
               a.x.data + (bytes > 0 ? a.x.offset({pixel.image, pixel.y, pixel.x, channel}) : 0),
               bytes);
  }
}

FOVEAL_DEVICE void stacked(const Args& a) {
  const u32 shared = shared_address(dynamic_shared());
  const InputTile input{shared};
  const MiddleTile middle{shared + InputTile::kBytes};
  const u32 first_weights = shared + kFirstWeightsAt;
  const u32 second_weights = first_weights + kFirstWeightBytes;
  const u32 line = blockIdx.x / u32(a.tiles_x);
  const Place place{static_cast<int>(line / u32(a.tiles_y)),
                    static_cast<int>(line % u32(a.tiles_y)) * kTileHeight,
                    static_cast<int>(blockIdx.x % u32(a.tiles_x)) * kTileWidth};
  // The shuffle tells the compiler that a warp agrees on it, as wgmma's descriptors must.
  const int group = __shfl_sync(kWholeWarp, static_cast<int>(threadIdx.x / 128), 0);
  const int own_row = threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;

  copy_block_async<kFirstWeightBytes, kThreads>(first_weights, a.w.data, threadIdx.x);
  copy_block_async<kSecondWeightBytes, kThreads>(second_weights, a.second_conv_w.data, threadIdx.x);
  copy_block_async<kMiddleWidth * 4, kThreads>(shared + kBiasesAt, a.bias.data, threadIdx.x);
  copy_block_async<kWidth * 4, kThreads>(shared + kBiasesAt + kMiddleWidth * 4,
                                         a.second_conv_bias.data, threadIdx.x);
  await_inputs(a.releases_early);
  load_input(a, place, input);
  commit_copies();
  await_copies<0>();
  fence_async_proxy();
  __syncthreads();

  Writer writer;
#pragma unroll 1
  for (int first = group * 64; first < kMiddleRows; first += kThreads / 2) {
    RegisterTile<1, kMiddleWidth> sums;
    convolve<kMiddleWidth, kWeightParts>(sums, input.from_row(first), first_weights, kBiasesAt);
    for_each_run<kMiddleWidth / 8>(0, [&](auto run) {
      constexpr int kLanes = decltype(run)::kLanes;
      const int position = first + own_row + run.row * 8;
      const Pixel pixel = place.pixel(a, position, 1);
      float values[kLanes];
      run.get(sums.at[0], values);
      first_conv::evaluate(a, pixel.index(run.channel(), kFirstConvOutputs - kLanes), values);
      // Outside the image, the second convolution must see its padding.
      const bool kept = pixel.inside && run.channel() < kFirstConvOutputs;
      Pack<u32, kLanes / 2> words;
#pragma unroll
      for (int word = 0; word < kLanes / 2; ++word) {
        words.at[word] = kept ? pack_halves(values[2 * word], values[2 * word + 1]) : 0;
        writer.poison = fma_halves(words.at[word], 0, writer.poison);
      }
      const u32 at = middle.at(position, run.channel() / 8) + run.channel() % 8 * 2 - shared;
      *reinterpret_cast<decltype(words)*>(dynamic_shared() + at) = words;
    });
  }
  fence_async_proxy();
  __syncthreads();

#pragma unroll 1
  for (int first = group * 64; first < kResultRows; first += kThreads / 2) {
    const Pixel pixels[2] = {place.pixel(a, first + own_row, 0),
                             place.pixel(a, first + own_row + 8, 0)};
    Fetched<kWidth / 8> fetched;
    if constexpr (kFetchesEarly) fetched.load(a, pixels, 0);
    RegisterTile<1, kWidth> sums;
    convolve<kWidth, kSecondConvParts>(sums, middle.from_row(first), second_weights,
                                       kBiasesAt + kMiddleWidth * 4);
    if constexpr (kFetchesEarly) {
      writer.store_rows(a, pixels, 0, sums.at[0], fetched);
    } else {
      writer.store_rows(a, pixels, 0, sums.at[0]);
    }
  }
  writer.finish(a);
}
