// A thread makes one pixel of a map at a time. blockIdx.y is the image.
//
// a.table is dense, a.grid is [B,C,h,w], and a.best [B,h,w] is there if kHasBest. The members of
// MapRule are constants, and is_wanted(class) is generated.
#pragma once

#include "vision/map_math.h"

template <class A>
FOVEAL_DEVICE void resize_map(const A& a) {
  using namespace foveal::vision;
  const MapRule rule{static_cast<MapKind>(kMapKind), static_cast<Sampling>(kSampling), a.threshold,
                     kWide != 0};
  const int image = static_cast<int>(blockIdx.y);
  const int channels = a.grid.size[1];
  const auto* table = reinterpret_cast<const ImageRow*>(a.table.data);
  const ImageRow& row = table[image];
  PayloadHeader* payload = payload_of(table, image);
  const int pixels = row.width * row.height;
  const long long bytes =
      kHeaderBytes + static_cast<long long>(pixels) * rule.pixel_bytes(channels);
  const bool fits = payload != nullptr && bytes <= row.payload_bytes;
  if (thread_index() == 0) {
    if (payload != nullptr) *payload = {bytes, row.width, row.height, 0, 0};
    a.filled.set({{image}}, fits ? 1 : 0);
  }
  if (!fits) return;

  const GridAxes axes = axes_of(row, {a.canvas_width, a.canvas_height},
                                {a.grid.size[3], a.grid.size[2]}, rule.sampling);
  const auto cell = [&](int channel, int x, int y) {
    return static_cast<float>(a.grid.get({{image, channel, y, x}}));
  };
  const auto best = [&](int x, int y) {
    if constexpr (kHasBest) {
      return static_cast<int>(a.best.get({{image, y, x}}));
    } else {
      return 0;
    }
  };
  const int step = static_cast<int>(gridDim.x) * kThreads;
  for (int pixel = static_cast<int>(thread_index()); pixel < pixels; pixel += step) {
    const GridTaps across = taps_at(axes.x, pixel % axes.x.pixels, rule.sampling);
    const GridTaps down = taps_at(axes.y, pixel / axes.x.pixels, rule.sampling);
    if (rule.kind == MapKind::numbers) {
      for (int channel = 0; channel < channels; ++channel) {
        const float number = map_number(across, down, channel, cell);
        if (is_nan(number)) a.filled.fault.raise(Fault::not_a_number);
        reinterpret_cast<float*>(payload + 1)[pixel * channels + channel] = number;
      }
      continue;
    }
    int id = map_class(rule, across, down, channels, cell, best);
    if (id == kBadClass) {
      a.filled.fault.raise(rule.kind == MapKind::scores ? Fault::not_a_number : Fault::bad_index);
    }
    if (!is_wanted(id)) id = kNoClass;
    if (rule.wide) {
      reinterpret_cast<int*>(payload + 1)[pixel] = id;
    } else {
      reinterpret_cast<u8*>(payload + 1)[pixel] = static_cast<u8>(id);
    }
  }
}
