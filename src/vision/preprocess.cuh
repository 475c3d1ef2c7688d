// A block makes one tile of one canvas. Neighbouring lanes take neighbouring pixels, so that a
// warp's byte loads fall in one or two cache lines, and the tile leaves through shared memory in
// 16-byte words.
//
// a.table [N,32], a.out [N,H,W,C]. kFilter and kColours are a Filter and a Colours. kLanes is the
// elements in a word if a line of a.out is dense and aligned, else 0.
#pragma once

#include "vision/resize_math.h"

namespace foveal::vision {

constexpr int kLinear = 0;
constexpr int kBicubic = 2;
constexpr int kWarp = 3;
constexpr int kBgr = 1;
constexpr int kGrey = 2;
constexpr int kChannels = kColours == kGrey ? 1 : 3;
constexpr int kPerThread = kTileWidth * kTileHeight / kThreads;

/// A thread has one column, and kPerThread neighbouring lines.
struct Tile {
  int left, top;
  /// This thread's place in the tile.
  int column, first_line;
};

/// The first threads take the tile's columns and then its lines. What lies outside the target gets
/// the nearest pixel inside, so that no load needs a branch.
template <class Prepare>
FOVEAL_DEVICE void prepare_axes(const ImageRow& row, const Tile& tile, Prepare prepare) {
  const int slot = static_cast<int>(threadIdx.x);
  if (slot < kTileWidth + kTileHeight) {
    const bool is_x = slot < kTileWidth;
    const Axis axis = is_x ? x_axis(row) : y_axis(row);
    const int at = is_x ? tile.left + slot : tile.top + slot - kTileWidth;
    prepare(slot, axis, clamped(at - axis.target_start, 0, axis.target_size - 1), is_x);
  }
  __syncthreads();
}

template <bool kGreySource>
FOVEAL_DEVICE void sample_copy(const ImageRow& row, const Tile& tile, Pixel (&out)[kPerThread]) {
  const u8* column = row.pixels + x_axis(row).offset(tile.left + tile.column - row.target.x);
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int y = tile.top + tile.first_line + i - row.target.y;
    out[i] = read_pixel(column + y_axis(row).offset(y), kGreySource);
  }
}

template <bool kGreySource>
FOVEAL_DEVICE void sample_linear(const ImageRow& row, const Tile& tile, const Taps* taps,
                                 Pixel (&out)[kPerThread]) {
  const Taps x = taps[tile.column];
  const u8* left = row.pixels + x.first;
  const u8* right = row.pixels + x.second;
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const Taps y = taps[kTileWidth + tile.first_line + i];
    const Pixel upper_left = read_pixel(left + y.first, kGreySource);
    const Pixel upper_right = read_pixel(right + y.first, kGreySource);
    const Pixel lower_left = read_pixel(left + y.second, kGreySource);
    const Pixel lower_right = read_pixel(right + y.second, kGreySource);
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      out[i].at[c] = linear_down(
          linear_across(upper_left.at[c], upper_right.at[c], x.first_weight, x.second_weight),
          linear_across(lower_left.at[c], lower_right.at[c], x.first_weight, x.second_weight),
          y.first_weight, y.second_weight);
    }
  }
}

/// A weight costs a division in double, so the first few of each window are kept: all of them, up
/// to a scale of 7 for the triangle and of 15 for the cubic.
struct CachedWindow : Window {
  static constexpr int kCached = kFilter == kBicubic ? 64 : 15;

  int weights[kCached];

  FOVEAL_DEVICE int weight(const Axis& axis, int tap) const {
    return tap < kCached ? weights[tap] : Window::weight(axis, tap);
  }
};

FOVEAL_DEVICE void sample_antialiased(const ImageRow& row, const Tile& tile,
                                      Pixel (&out)[kPerThread]) {
  constexpr int kSupport = kFilter == kBicubic ? kCubicSupport : kTriangleSupport;
  __shared__ CachedWindow windows[kTileWidth + kTileHeight];
  prepare_axes(row, tile, [&](int slot, const Axis& axis, int index, bool) {
    const Window window = antialias_window(axis, index, kSupport);
    static_cast<Window&>(windows[slot]) = window;
    for (int tap = 0; tap < window.count && tap < CachedWindow::kCached; ++tap) {
      windows[slot].weights[tap] = window.weight(axis, tap);
    }
  });
  const bool down_first = goes_down_first(row);
  const Axis inner = down_first ? y_axis(row) : x_axis(row);
  const Axis outer = down_first ? x_axis(row) : y_axis(row);
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int line = kTileWidth + tile.first_line + i;
    out[i] = antialias_pixel(row, inner, windows[down_first ? line : tile.column], outer,
                             windows[down_first ? tile.column : line]);
  }
}

/// Every branch here is taken by the whole block.
FOVEAL_DEVICE void sample(const ImageRow& row, const Tile& tile, Pixel (&out)[kPerThread]) {
  const bool grey = pixel_bytes(row.format).size == 1;
  if constexpr (kFilter == kWarp) {
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      out[i] = warp_pixel(row, tile.left + tile.column, tile.top + tile.first_line + i);
    }
  } else if (x_axis(row).is_copy() && y_axis(row).is_copy()) {
    grey ? sample_copy<true>(row, tile, out) : sample_copy<false>(row, tile, out);
  } else if constexpr (kFilter == kLinear) {
    __shared__ Taps taps[kTileWidth + kTileHeight];
    prepare_axes(row, tile, [&](int slot, const Axis& axis, int index, bool is_x) {
      taps[slot] = linear_taps(axis, index, is_x);
    });
    grey ? sample_linear<true>(row, tile, taps, out) : sample_linear<false>(row, tile, taps, out);
  } else {
    sample_antialiased(row, tile, out);
  }
}

FOVEAL_DEVICE Out output_value(const Args& a, const Pixel& pixel, bool red_first, bool inside,
                               int channel) {
  const int red = red_first ? pixel.at[0] : pixel.at[2];
  const int blue = red_first ? pixel.at[2] : pixel.at[0];
  float value = 0;
  if (channel == 0) {
    const int byte = kColours == kGrey  ? luma(red, pixel.at[1], blue)
                     : kColours == kBgr ? blue
                                        : red;
    value = inside ? normalize(byte, a.gain0, a.bias0) : a.fill0;
  } else if (channel == 1) {
    value = inside ? normalize(pixel.at[1], a.gain1, a.bias1) : a.fill1;
  } else {
    value = inside ? normalize(kColours == kBgr ? red : blue, a.gain2, a.bias2) : a.fill2;
  }
  return static_cast<Out>(is_same<Out, u8> ? to_byte(value) : value);
}

}  // namespace foveal::vision

FOVEAL_DEVICE void preprocess(const Args& a) {
  using namespace foveal::vision;
  const int height = a.out.size[1];
  const int width = a.out.size[2];
  const int thread = static_cast<int>(threadIdx.x);
  const int tiles_across = (width + kTileWidth - 1) / kTileWidth;
  const int tiles = tiles_across * ((height + kTileHeight - 1) / kTileHeight);
  const int image = static_cast<int>(blockIdx.x / tiles);
  const int place = static_cast<int>(blockIdx.x % tiles);
  const Tile tile{place % tiles_across * kTileWidth, place / tiles_across * kTileHeight,
                  thread % kTileWidth, thread / kTileWidth * kPerThread};

  const ImageRow row = reinterpret_cast<const ImageRow*>(a.table.data)[image];
  const Rect target = row.target;
  const bool touched = !is_blank(row) && tile.left < target.x + target.width &&
                       tile.left + kTileWidth > target.x && tile.top < target.y + target.height &&
                       tile.top + kTileHeight > target.y;
  Pixel pixels[kPerThread] = {};
  if (touched) sample(row, tile, pixels);

  constexpr int kWord = kLanes > 0 ? kLanes : 1;
  constexpr int kWordsAcross = kTileWidth * kChannels / kWord;
  __shared__ Pack<Out, kWord> staged[kLanes > 0 ? kTileHeight * kWordsAcross : 1];
  Out* const canvas = a.out.data + image * a.out.stride[0];
  const int x = tile.left + tile.column;
  const bool red_first = pixel_bytes(row.format).red == 0;
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int line = tile.first_line + i;
    const int y = tile.top + line;
    const bool inside = touched && x_axis(row).covers(x) && y_axis(row).covers(y);
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      const Out value = output_value(a, pixels[i], red_first, inside, c);
      if constexpr (kLanes > 0) {
        reinterpret_cast<Out*>(staged)[(line * kTileWidth + tile.column) * kChannels + c] = value;
      } else if (x < width && y < height) {
        canvas[y * a.out.stride[1] + x * a.out.stride[2] + c * a.out.stride[3]] = value;
      }
    }
  }
  if constexpr (kLanes > 0) {
    __syncthreads();
#pragma unroll
    for (int first = 0; first < kTileHeight * kWordsAcross; first += kThreads) {
      const int word = first + thread;
      const int y = tile.top + word / kWordsAcross;
      const int at = tile.left * kChannels + word % kWordsAcross * kWord;
      if (word >= kTileHeight * kWordsAcross || y >= height || at >= width * kChannels) continue;
      Out* const to = canvas + y * a.out.stride[1] + at;
      if (a.aligned != 0) {
        *reinterpret_cast<Pack<Out, kWord>*>(to) = staged[word];
      } else {
        for (int i = 0; i < kWord && at + i < width * kChannels; ++i) to[i] = staged[word].at[i];
      }
    }
  }
}
