// A pixel of a map that has a class, or some numbers, for each pixel of the picture.
//
// The payload is a PayloadHeader and then the pixels, row by row, each with its channels together.
#pragma once

#include "vision/decode_math.h"
#include "vision/payload_math.h"
#include "vision/sample_math.h"

namespace foveal::vision {

/// What the model's grid holds.
enum class MapKind : unsigned char {
  numbers,  ///< Such as depth. They stay float32.
  scores,   ///< One for each class, or one alone that tells class 1 from class 0.
  classes,  ///< Class ids.
};

struct MapRule {
  MapKind kind = MapKind::numbers;
  Sampling sampling = Sampling::bilinear;
  /// A lone score above this is class 1.
  float threshold = 0;
  /// Class ids are written as int32, not as bytes.
  bool wide = false;

  FOVEAL_SHARED int pixel_bytes(int channels) const {
    return kind == MapKind::numbers ? 4 * channels : wide ? 4 : 1;
  }
};

/// For a pixel whose class was not asked for. As a byte it is 255.
constexpr int kNoClass = -1;
/// For a pixel whose scores hold a NaN, or whose number is no class id.
constexpr int kBadClass = -2;

/// Calls `visit(x, y, weight)` for each cell that has a part in a pixel.
template <class Visit>
FOVEAL_SHARED void for_each_tap(const GridTaps& across, const GridTaps& down, Visit visit) {
  for (int y = 0; y < kGridTaps; ++y) {
    if (down.weight[y] == 0) continue;
    for (int x = 0; x < kGridTaps; ++x) {
      if (across.weight[x] == 0) continue;
      visit(across.first + x, down.first + y, across.weight[x] * down.weight[y]);
    }
  }
}

/// `cell(channel, x, y)` is the grid's number.
template <class Cell>
FOVEAL_SHARED float map_number(const GridTaps& across, const GridTaps& down, int channel,
                               Cell cell) {
  float sum = 0;
  for_each_tap(across, down,
               [&](int x, int y, float weight) { sum += weight * cell(channel, x, y); });
  return sum;
}

/// `best(x, y)` is the channel with a cell's highest score. It is called only if there are several.
template <class Cell, class BestAt>
FOVEAL_SHARED int map_class(const MapRule& rule, const GridTaps& across, const GridTaps& down,
                            int channels, Cell cell, BestAt best) {
  if (rule.kind == MapKind::classes) {
    const float number = cell(0, across.first, down.first);
    const int id = class_from(number);
    if (number == -1) return kNoClass;
    return id >= 0 && (rule.wide || id <= 255) ? id : kBadClass;
  }
  // Most pixels lie among cells that agree, and a mean of those cannot choose another class.
  int first = 0;
  int last = channels - 1;
  if (channels > 1 && rule.sampling != Sampling::bicubic) {
    const int own = best(across.first, down.first);
    bool agree = true;
    for_each_tap(across, down, [&](int x, int y, float /*weight*/) { agree &= best(x, y) == own; });
    if (agree) first = last = own;
  }
  int winner = first;
  float highest = 0;
  for (int channel = first; channel <= last; ++channel) {
    const float score = map_number(across, down, channel, cell);
    if (is_nan(score)) return kBadClass;
    if (channel > first && score <= highest) continue;
    winner = channel;
    highest = score;
  }
  if (channels > 1) return winner;
  return highest > rule.threshold ? 1 : 0;
}

}  // namespace foveal::vision
