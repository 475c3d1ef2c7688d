// The matrix product in fp32, fp64 or integers. Each thread makes 4 x 4 of the tile.
#pragma once

#include "backends/cuda/ops/matmul_tile.cuh"

constexpr int kDepth = 16;

template <class A>
FOVEAL_DEVICE void multiply_plain(const A& a) {
  using Value = typename decltype(a.y)::value;
  __shared__ Value tiles[2][kDepth][kTile + 1];
  const auto corner = tile_corner(a);
  SharedStage<decltype(a.a), kDepth, kAAlongDepth != 0, 1> left(a.a, corner, corner[kRowAxis]);
  SharedStage<decltype(a.b), kDepth, kBAlongDepth != 0, 1> right(a.b, corner, corner[kLastAxis]);
  const auto into = [&](int tile, bool along_depth) {
    return [&, tile, along_depth](int outer, int inner, const auto& part) {
      tiles[tile][along_depth ? inner : outer][along_depth ? outer : inner] =
          static_cast<Value>(part.at[0]);
    };
  };
  const int row = static_cast<int>(threadIdx.x / 16);
  const int column = static_cast<int>(threadIdx.x % 16);

  Value sum[4][4] = {};
  left.fetch(0);
  right.fetch(0);
  for (int first = 0; first < a.a.size[kLastAxis]; first += kDepth) {
    left.deliver(into(0, kAAlongDepth));
    right.deliver(into(1, kBAlongDepth));
    __syncthreads();
    left.fetch(first + kDepth);
    right.fetch(first + kDepth);
#pragma unroll 4
    for (int depth = 0; depth < kDepth; ++depth) {
#pragma unroll
      for (int item = 0; item < 16; ++item) {
        sum[item / 4][item % 4] +=
            tiles[0][depth][row + item / 4 * 16] * tiles[1][depth][column + item % 4 * 16];
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int item = 0; item < 16; ++item) {
    auto place = corner;
    place[kRowAxis] += row + item / 4 * 16;
    place[kLastAxis] += column + item % 4 * 16;
    Value value = sum[item / 4][item % 4];
    if constexpr (is_floating<Value>) value *= a.scale;
    if (place[kRowAxis] < a.y.size[kRowAxis] && place[kLastAxis] < a.y.size[kLastAxis]) {
      a.y.set(place, value);
    }
  }
}
