#pragma once

/// kLanes neighbouring floats on their way from memory, or zeros if nothing is loaded. They wait as
/// whole words: the compiler would take a pack of halves apart at once, and so stall on each load.
template <class T, int kLanes>
struct Loaded {
  static constexpr bool kPairs = is_same<T, half> && kLanes > 1;
  using Words = Pack<u32, kPairs ? kLanes / 2 : kLanes>;

  Words words{};

  FOVEAL_DEVICE void load(const T* from) {
    if constexpr (kPairs || is_same<T, float>) {
      words = *reinterpret_cast<const Words*>(from);
    } else {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) words.at[lane] = __float_as_uint(from[lane]);
    }
  }

  FOVEAL_DEVICE float operator[](int lane) const {
    return kPairs ? unpack_half(words.at[lane / 2], lane % 2)
                  : __uint_as_float(words.at[kPairs ? 0 : lane]);
  }
};
