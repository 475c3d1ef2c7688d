// Payloads: how results whose size depends on the picture leave a graph whose shapes are fixed.
// An operator writes them to ImageRow::payload, as Preprocess reads from ImageRow::pixels.
#pragma once

#include "vision/image_math.h"

namespace foveal::vision {

/// The start of every payload.
struct alignas(16) PayloadHeader {
  /// What the payload needs, with this header. If that is over ImageRow::payload_bytes, nothing
  /// else is valid, and the picture must be run again with more room.
  long long bytes;
  /// Of the picture.
  int width, height;
  /// For Instances: the detections, and their masks' tiles.
  int count, tiles;
};

constexpr int kHeaderBytes = 32;
static_assert(sizeof(PayloadHeader) == kHeaderBytes);

/// Null for a row that only pads a batch, which is a repeat of an earlier one or all zeros.
FOVEAL_SHARED PayloadHeader* payload_of(const ImageRow* table, int image) {
  bool repeats = false;
  for (int row = 0; row < image; ++row) repeats |= table[row].payload == table[image].payload;
  return repeats ? nullptr : reinterpret_cast<PayloadHeader*>(table[image].payload);
}

}  // namespace foveal::vision
