// Back-to-back fusion: a second, 1x1 convolution runs inside the kernel of the layer before it.
//
// A warpgroup holds every channel of its pixels. Accumulators leave a tensor-core product in the
// layout that the next takes its left factor in, so the first convolution's result never leaves the
// registers.
#pragma once

constexpr int kSecondConvSteps = kWidth / 16 * kSecondConvParts;
constexpr int kSecondConvBiasBytes = (kSecondConvSlices * kSecondConvWidth * 4 + 127) / 128 * 128;
constexpr int kSecondConvWeightBytes = kSecondConvSlices * kSecondConvSteps * kSecondConvWidth * 32;

/// Starts copying its bias and weights to shared memory, `at` bytes in.
FOVEAL_DEVICE void load_second_conv(const Args& a, int at) {
  const u32 to = shared_address(dynamic_shared()) + at;
  copy_block_async<kSecondConvSlices * kSecondConvWidth * 4, kThreads>(to, a.second_conv_bias.data,
                                                                       threadIdx.x);
  copy_block_async<kSecondConvWeightBytes, kThreads>(to + kSecondConvBiasBytes,
                                                     a.second_conv_w.data, threadIdx.x);
}

using Factor = u32[kWidth / 16][1][4];

/// The first convolution's epilogue, and its result in fp16.
FOVEAL_DEVICE void finish_first_conv(const Args& a, const Pixel (&pixels)[2],
                                     const float (&accumulators)[kWidth / 8][4], Factor& factor,
                                     Writer& writer) {
  u32 poison[2] = {};
  for_each_run<kWidth / 8>(0, [&](auto run) {
    constexpr int kLanes = decltype(run)::kLanes;
    float values[kLanes];
    run.get(accumulators, values);
    first_conv::evaluate(a, pixels[run.row].index(run.channel(), kFirstConvOutputs - kLanes),
                         values);
#pragma unroll
    for (int word = 0; word < kLanes / 2; ++word) {
      const int block = (run.block + word) % (kWidth / 8);
      u32& halves = factor[block / 2][0][block % 2 * 2 + run.row];
      halves = pack_halves(values[2 * word], values[2 * word + 1]);
      if (kFirstConvOutputs < kWidth && run.channel() >= kFirstConvOutputs) halves = 0;
      poison[run.row] = fma_halves(halves, 0, poison[run.row]);
    }
  });
  writer.poison |= (pixels[0].inside ? poison[0] : 0) | (pixels[1].inside ? poison[1] : 0);
}

/// Takes a warp's 16 rows from the first convolution's accumulators to the second convolution's
/// stored result.
FOVEAL_DEVICE void run_second_conv(const Args& a, int at, const Pixel (&pixels)[2],
                                   const float (&first_conv_accumulators)[kWidth / 8][4],
                                   Writer& writer) {
  Factor factor;
  finish_first_conv(a, pixels, first_conv_accumulators, factor, writer);
#pragma unroll
  for (int slice = 0; slice < kSecondConvSlices; ++slice) {
    constexpr int kBytesEach = kSecondConvWidth * 32;
    const u32 weights = shared_address(dynamic_shared()) + at + kSecondConvBiasBytes +
                        slice * kSecondConvSteps * kBytesEach;
    float accumulators[1][kSecondConvWidth / 8][4];
    start_from_bias(accumulators[0], reinterpret_cast<const float*>(dynamic_shared() + at) +
                                         slice * kSecondConvWidth);
#ifdef FOVEAL_WARPGROUPS
    const u64 right = planes_descriptor(weights, kSecondConvWidth * 16);
    pin(factor);
    pin(accumulators);
    begin_products();
#pragma unroll
    for (int step = 0; step < kSecondConvSteps; ++step) {
      multiply_async(accumulators[0], factor[step / kSecondConvParts][0],
                     right + step * kBytesEach / 16);
    }
    commit_products();
    await_products<0>();
    pin(accumulators);
#else
#pragma unroll
    for (int step = 0; step < kSecondConvSteps; ++step) {
      multiply_step(accumulators, factor[step / kSecondConvParts], weights + step * kBytesEach);
    }
#endif
    writer.store_rows(a, pixels, slice * kSecondConvWidth, accumulators[0]);
  }
}
