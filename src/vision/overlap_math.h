// How much two boxes overlap, always in fp32: fp16 overflows on a 256 x 256 area.
#pragma once

#include "vision/portable_math.h"

namespace foveal::vision {

struct alignas(16) Corners {
  float x1, y1, x2, y2;
};

FOVEAL_SHARED Corners from_centre(float x, float y, float width, float height) {
  return {x - width * 0.5F, y - height * 0.5F, x + width * 0.5F, y + height * 0.5F};
}

/// The same box from its top left to its bottom right. Keeps a NaN.
FOVEAL_SHARED Corners ordered(Corners box) {
  const bool flip_x = box.x2 < box.x1;
  const bool flip_y = box.y2 < box.y1;
  return {flip_x ? box.x2 : box.x1, flip_y ? box.y2 : box.y1, flip_x ? box.x1 : box.x2,
          flip_y ? box.y1 : box.y2};
}

FOVEAL_SHARED bool is_finite(Corners box) {
  return is_finite(box.x1) && is_finite(box.y1) && is_finite(box.x2) && is_finite(box.y2);
}

/// Intersection over union of ordered boxes; 0 if either is not positive, or is NaN.
FOVEAL_SHARED float overlap(Corners a, Corners b) {
  const float width = fminf(a.x2, b.x2) - fmaxf(a.x1, b.x1);
  const float height = fminf(a.y2, b.y2) - fmaxf(a.y1, b.y1);
  if (width <= 0 || height <= 0) return 0;
  const float both = width * height;
  const float either = (a.x2 - a.x1) * (a.y2 - a.y1) + (b.x2 - b.x1) * (b.y2 - b.y1) - both;
  return either > 0 ? both / either : 0;
}

/// A box as suppression sees it. Only boxes of one group suppress each other.
struct Contender {
  Corners box;
  int group;
};

/// A number that orders as `score` does, and is never 0 unless that is NaN.
FOVEAL_SHARED unsigned rank_of(float score) {
  score += 0.0F;  // Makes -0 equal to 0.
#ifdef FOVEAL_DEVICE
  const unsigned bits = __float_as_uint(score);
#else
  const auto bits = __builtin_bit_cast(unsigned, score);
#endif
  return (bits >> 31) != 0 ? ~bits : bits | 0x80000000U;
}

FOVEAL_SHARED float score_of(unsigned rank) {
  const unsigned bits = (rank >> 31) != 0 ? rank & 0x7fffffffU : ~rank;
#ifdef FOVEAL_DEVICE
  return __uint_as_float(bits);
#else
  return __builtin_bit_cast(float, bits);
#endif
}

/// A candidate's place in the order: larger is better, and a tie goes to the lower index.
using Key = unsigned long long;

FOVEAL_SHARED Key make_key(unsigned rank, unsigned index) { return Key{rank} << 32 | ~index; }
FOVEAL_SHARED unsigned rank_in(Key key) { return static_cast<unsigned>(key >> 32); }
FOVEAL_SHARED unsigned index_in(Key key) { return ~static_cast<unsigned>(key); }

}  // namespace foveal::vision
