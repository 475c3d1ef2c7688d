// The matrix product on tensor cores. Each of the eight warps makes 16 x 32 of the tile.
#pragma once

#include "backends/cuda/ops/matmul_tile.cuh"

/// A factor's tile lies as it did in memory. The 8 spare halves keep ldmatrix free of conflicts.
struct alignas(16) SharedTile {
  half at[kTile][kTile + 8];

  template <class Part>
  FOVEAL_DEVICE void put(int outer, int inner, const Part& part) {
    *reinterpret_cast<Part*>(&at[outer][inner]) = part;
  }

  /// 16 rows by 16 of the depth, in the order of mma's first operand.
  template <bool kAlongDepth>
  FOVEAL_DEVICE void load(unsigned (&to)[4], int row, int depth) const {
    const int lane = static_cast<int>(threadIdx.x % 32);
    row += lane / 8 % 2 * 8;
    depth += lane / 16 * 8;
    if constexpr (kAlongDepth) {
      load_matrices(to, shared_address(&at[row + lane % 8][depth]));
    } else {
      load_matrices_transposed(to, shared_address(&at[depth + lane % 8][row]));
    }
  }
};

FOVEAL_DEVICE void multiply_halves(const Args& a) {
  auto* tiles = reinterpret_cast<SharedTile*>(dynamic_shared());
  const auto corner = tile_corner(a);
  SharedStage<decltype(a.a), kTile, kAAlongDepth != 0, kALanes> left(a.a, corner, corner[kRowAxis]);
  SharedStage<decltype(a.b), kTile, kBAlongDepth != 0, kBLanes> right(a.b, corner,
                                                                      corner[kLastAxis]);
  const int lane = static_cast<int>(threadIdx.x % 32);
  const int warp_row = static_cast<int>(threadIdx.x / 64) * 16;
  const int warp_column = static_cast<int>(threadIdx.x / 32 % 2) * 32;
  const int depth = a.a.size[kLastAxis];

  float sum[4][4] = {};
  left.fetch(0);
  right.fetch(0);
  for (int first = 0; first < depth; first += kTile) {
    left.deliver([&](int outer, int inner, const auto& part) { tiles[0].put(outer, inner, part); });
    right.deliver(
        [&](int outer, int inner, const auto& part) { tiles[1].put(outer, inner, part); });
    __syncthreads();
    left.fetch(first + kTile);
    right.fetch(first + kTile);
#pragma unroll
    for (int step = 0; step < kTile; step += 16) {
      if (first + step >= depth) break;
      unsigned rows[4];
      tiles[0].load<kAAlongDepth != 0>(rows, warp_row, step);
#pragma unroll
      for (int pair = 0; pair < 2; ++pair) {
        unsigned columns[4];
        tiles[1].load<kBAlongDepth != 0>(columns, warp_column + pair * 16, step);
        multiply_16x8x16(sum[2 * pair], rows, columns[0], columns[2]);
        multiply_16x8x16(sum[2 * pair + 1], rows, columns[1], columns[3]);
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int block = 0; block < 4; ++block) {
#pragma unroll
    for (int item = 0; item < 4; item += kYLanes) {
      auto place = corner;
      place[kRowAxis] += warp_row + lane / 4 + item / 2 * 8;
      place[kLastAxis] += warp_column + block * 8 + lane % 4 * 2 + item % 2;
      float values[kYLanes];
#pragma unroll
      for (int at = 0; at < kYLanes; ++at) values[at] = sum[block][item + at] * a.scale;
      if (place[kRowAxis] < a.y.size[kRowAxis] && place[kLastAxis] < a.y.size[kLastAxis]) {
        a.y.store_pack(a.y.offset(place), values);
      }
    }
  }
}
