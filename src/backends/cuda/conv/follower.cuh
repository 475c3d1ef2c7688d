// A 1x1 convolution that runs inside the kernel of the layer before it, its leader.
//
// A warpgroup holds every channel of its pixels. Sums leave a tensor-core product in the layout
// that the next takes its left factor in, so the leader's result never leaves the registers.
#pragma once

constexpr int kFollowerSteps = kWidth / 16 * kFollowerParts;
constexpr int kFollowerBiasBytes = (kFollowerSlices * kFollowerWidth * 4 + 127) / 128 * 128;
constexpr int kFollowerWeightBytes = kFollowerSlices * kFollowerSteps * kFollowerWidth * 32;

/// Starts copying its bias and weights to shared memory, `at` bytes in.
FOVEAL_DEVICE void load_follower(const Args& a, int at) {
  const u32 to = shared_address(dynamic_shared()) + at;
  copy_block_async<kFollowerSlices * kFollowerWidth * 4, kThreads>(to, a.follower_bias.data,
                                                                   threadIdx.x);
  copy_block_async<kFollowerWeightBytes, kThreads>(to + kFollowerBiasBytes, a.follower_w.data,
                                                   threadIdx.x);
}

using Factor = u32[kWidth / 16][1][4];

/// The leader's epilogue, and its result in fp16.
FOVEAL_DEVICE void finish_leader(const Args& a, const Pixel (&pixels)[2],
                                 const float (&sums)[kWidth / 8][4], Factor& factor,
                                 Writer& writer) {
  u32 poison[2] = {};
  for_each_run<kWidth / 8>(0, [&](auto run) {
    constexpr int kLanes = decltype(run)::kLanes;
    float values[kLanes];
    run.get(sums, values);
    leader::evaluate(a, pixels[run.row].index(run.channel(), kLeaderOutputs - kLanes), values);
#pragma unroll
    for (int word = 0; word < kLanes / 2; ++word) {
      const int block = (run.block + word) % (kWidth / 8);
      u32& halves = factor[block / 2][0][block % 2 * 2 + run.row];
      halves = pack_halves(values[2 * word], values[2 * word + 1]);
      if (kLeaderOutputs < kWidth && run.channel() >= kLeaderOutputs) halves = 0;
      poison[run.row] = fma_halves(halves, 0, poison[run.row]);
    }
  });
  writer.poison |= (pixels[0].inside ? poison[0] : 0) | (pixels[1].inside ? poison[1] : 0);
}

/// Takes a warp's 16 rows from the leader's sums to the follower's stored result.
FOVEAL_DEVICE void run_follower(const Args& a, int at, const Pixel (&pixels)[2],
                                const float (&leader_sums)[kWidth / 8][4], Writer& writer) {
  Factor factor;
  finish_leader(a, pixels, leader_sums, factor, writer);
#pragma unroll
  for (int slice = 0; slice < kFollowerSlices; ++slice) {
    constexpr int kBytesEach = kFollowerWidth * 32;
    const u32 weights = shared_address(dynamic_shared()) + at + kFollowerBiasBytes +
                        slice * kFollowerSteps * kBytesEach;
    float sums[1][kFollowerWidth / 8][4];
    start_from_bias(sums[0],
                    reinterpret_cast<const float*>(dynamic_shared() + at) + slice * kFollowerWidth);
#ifdef FOVEAL_WARPGROUPS
    const u64 right = matrix_descriptor(weights, kFollowerWidth * 16);
    pin(factor);
    pin(sums);
    begin_products();
#pragma unroll
    for (int step = 0; step < kFollowerSteps; ++step) {
      multiply_async(sums[0], factor[step / kFollowerParts][0], right + step * kBytesEach / 16);
    }
    commit_products();
    await_products<0>();
    pin(sums);
#else
#pragma unroll
    for (int step = 0; step < kFollowerSteps; ++step) {
      multiply_step(sums, factor[step / kFollowerParts], weights + step * kBytesEach);
    }
#endif
    writer.store_rows(a, pixels, slice * kFollowerWidth, sums[0]);
  }
}
