// Sums over a block, for operators that pack a varying number of results.
#pragma once

struct Prefix {
  /// The sum over the threads before this one.
  int before;
  int total;
};

/// The whole block calls it.
FOVEAL_DEVICE Prefix scan_block(int own) {
  __shared__ int warp_sums[kThreads / 32];
  const int lane = threadIdx.x % 32;
  int through = own;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const int earlier = __shfl_up_sync(kWholeWarp, through, distance);
    if (lane >= distance) through += earlier;
  }
  __syncthreads();
  if (lane == 31) warp_sums[threadIdx.x / 32] = through;
  __syncthreads();
  Prefix prefix{through - own, 0};
#pragma unroll
  for (int warp = 0; warp < kThreads / 32; ++warp) {
    if (warp < threadIdx.x / 32) prefix.before += warp_sums[warp];
    prefix.total += warp_sums[warp];
  }
  return prefix;
}

/// The sum of the counts of the blocks before this one. The whole block calls it.
FOVEAL_DEVICE int counted_before(const int* counts) {
  int own = 0;
  for (u32 block = threadIdx.x; block < blockIdx.x; block += kThreads) own += counts[block];
  return scan_block(own).total;
}
