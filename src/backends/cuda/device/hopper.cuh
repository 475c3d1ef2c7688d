// Hopper's warpgroup matrix instructions. The multiplication itself has an operand for each sum, so
// its text is generated: see conv/patch.cpp.
#pragma once

/// A matrix in shared memory as unswizzled blocks of 8 rows of 16 bytes. Blocks of the next 8 rows
/// follow at once, and those of the next 8 channels `plane_bytes` later. Adding n moves it 16n
/// bytes.
FOVEAL_DEVICE u64 matrix_descriptor(u32 address, u32 plane_bytes) {
  return u64{128 / 16} << 32 | (plane_bytes / 16) << 16 | (address & 0x3ffff) / 16;
}

/// wgmma reads shared memory through the async proxy, and cp.async writes it through the generic
/// one. Each thread calls this between awaiting its copies and the barrier before they are read.
/// https://docs.nvidia.com/cuda/parallel-thread-execution/#async-proxy
FOVEAL_DEVICE void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

FOVEAL_DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

FOVEAL_DEVICE void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kPending>
FOVEAL_DEVICE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving uses of the accumulators across the instructions above.
template <int kRows, int kBlocks>
FOVEAL_DEVICE void pin(float (&accumulators)[kRows][kBlocks][4]) {
#pragma unroll
  for (int item = 0; item < kRows * kBlocks * 4; ++item) {
    asm volatile(""
                 : "+f"(accumulators[item / 4 / kBlocks][item / 4 % kBlocks][item % 4])::"memory");
  }
}

/// The same for a left factor that waits in registers.
template <int kSteps>
FOVEAL_DEVICE void pin(u32 (&matrices)[kSteps][1][4]) {
#pragma unroll
  for (int item = 0; item < kSteps * 4; ++item) {
    asm volatile("" : "+r"(matrices[item / 4][0][item % 4])::"memory");
  }
}
