// CUDA's keywords, vector types and cooperative functions, for the host compiler.
#pragma once

#include "device/machine.h"

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __CUDA_ARCH__ 800
#define __host__
#define __device__
#define __global__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __noinline__
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
// The standard spelling may not follow `static`.
#define alignas(...) __attribute__((aligned(__VA_ARGS__)))
#define __builtin_assume(condition) ((condition) ? void() : __builtin_trap())

using size_t = unsigned long;

namespace emulator {
static Machine* machine;
}

#define threadIdx (emulator::machine->thread)
#define blockIdx (emulator::machine->block)
#define blockDim (emulator::machine->block_size)
#define gridDim (emulator::machine->grid_size)
constexpr int warpSize = 32;

#define EMULATOR_VECTORS(name, T)                            \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };         \
  struct name##3 { T x, y, z; };                             \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };   \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMULATOR_VECTORS(uchar, unsigned char)
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(uint, unsigned)
EMULATOR_VECTORS(float, float)

extern "C" int printf(const char*, ...);
extern "C" void* memcpy(void*, const void*, size_t);
inline void __trap() { __builtin_trap(); }

template <class T>
T __ldg(const T* from) {
  return *from;
}
template <class T>
void __stcg(T* to, T value) {
  *to = value;
}
#define __ldca __ldg
#define __ldcg __ldg
#define __ldcs __ldg
#define __ldcv __ldg
#define __stcs __stcg

inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}

inline void __syncthreads() { emulator::machine->sync_block(false); }
inline int __syncthreads_count(int vote) { return emulator::machine->sync_block(vote); }
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return __syncthreads_count(!vote) == 0; }

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return emulator::machine->ballot(mask, vote);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
inline void __syncwarp(unsigned mask = ~0U) { __ballot_sync(mask, 0); }

namespace emulator {

inline int lane() { return threadIdx.x % 32; }

template <class T>
Word to_word(T value) {
  Word word = 0;
  __builtin_memcpy(&word, &value, sizeof value);
  return word;
}

template <class T>
T shuffle(unsigned mask, T value, int source) {
  const Word word = machine->shuffle(mask, to_word(value), source);
  __builtin_memcpy(&value, &word, sizeof value);
  return value;
}

}  // namespace emulator

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return emulator::shuffle(mask, value, (emulator::lane() & -width) | (source & (width - 1)));
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int delta, int width = 32) {
  const int lane = emulator::lane();
  return emulator::shuffle(mask, value, lane % width >= delta ? lane - delta : lane);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int delta, int width = 32) {
  const int lane = emulator::lane();
  return emulator::shuffle(mask, value, lane % width + delta < width ? lane + delta : lane);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  const int lane = emulator::lane();
  return emulator::shuffle(mask, value, (lane ^ bits) / width <= lane / width ? lane ^ bits : lane);
}

template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
  emulator::Word all[32];
  unsigned equal = emulator::machine->gather(mask, emulator::to_word(value), all);
  for (int lane = 0; lane < 32; ++lane) {
    if ((equal >> lane & 1) && all[lane] != all[emulator::lane()]) equal ^= 1U << lane;
  }
  return equal;
}

#define EMULATOR_REDUCTION(name, combined)                          \
  template <class T>                                                \
  T __reduce_##name##_sync(unsigned mask, T a) {                    \
    emulator::Word all[32];                                         \
    const unsigned lanes = emulator::machine->gather(mask, a, all); \
    for (int lane = 0; lane < 32; ++lane) {                         \
      if ((lanes >> lane & 1) && lane != emulator::lane()) {        \
        const T b = static_cast<T>(all[lane]);                      \
        a = combined;                                               \
      }                                                             \
    }                                                               \
    return a;                                                       \
  }
EMULATOR_REDUCTION(add, a + b)
EMULATOR_REDUCTION(min, b < a ? b : a)
EMULATOR_REDUCTION(max, b > a ? b : a)
EMULATOR_REDUCTION(and, a& b)
EMULATOR_REDUCTION(or, a | b)
EMULATOR_REDUCTION(xor, a ^ b)

// One thread runs at a time, and only the functions above switch to another.
#define EMULATOR_ATOMIC(name, next)             \
  template <class T, class V>                   \
  T atomic##name(T* at, V value) {              \
    const T a = *at, b = static_cast<T>(value); \
    *at = next;                                 \
    return a;                                   \
  }
EMULATOR_ATOMIC(Add, a + b)
EMULATOR_ATOMIC(Sub, a - b)
EMULATOR_ATOMIC(Min, b < a ? b : a)
EMULATOR_ATOMIC(Max, b > a ? b : a)
EMULATOR_ATOMIC(And, a& b)
EMULATOR_ATOMIC(Or, a | b)
EMULATOR_ATOMIC(Xor, a ^ b)
EMULATOR_ATOMIC(Exch, b)
EMULATOR_ATOMIC(Inc, a >= b ? 0 : a + 1)

template <class T, class E, class V>
T atomicCAS(T* at, E expected, V value) {
  const T old = *at;
  if (old == static_cast<T>(expected)) *at = value;
  return old;
}
