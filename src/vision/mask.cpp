#include "foveal/mask.h"

#include <bit>
#include <iterator>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "core/limits.h"
#include "formats/rle.h"
#include "vision/instance_math.h"

namespace foveal {

using vision::kBandRows;

Mask::Mask(MaskBits bits, Window window, std::int64_t first_word)
    : bits_(std::move(bits)), window_(window) {
  const auto fits = [](std::int64_t start, std::int64_t size, std::int64_t room) {
    return start >= 0 && size >= 0 && start + size <= room;
  };
  const std::span words = bits_.words.values<const std::uint32_t>();
  if (std::int64_t{width()} * height() > limits::kImagePixels ||
      !fits(window.x, window.width, width()) || !fits(window.y, window.height, height()) ||
      !fits(first_word, std::int64_t{window.width} * bands(), std::ssize(words))) {
    fail("a mask of {}x{} at ({}, {}) does not fit its image of {}x{}, or its bits", window.width,
         window.height, window.x, window.y, width(), height());
  }
  words_ = words.data() + first_word;
}

int Mask::bands() const { return vision::cells_across(window_.height, kBandRows); }

std::uint32_t Mask::word(int column, int band) const {
  const std::uint32_t bits = words_[std::int64_t{band} * window_.width + column];
  const int rows = window_.height - band * kBandRows;
  return rows < kBandRows ? bits & ((1U << rows) - 1) : bits;
}

bool Mask::at(int x, int y) const {
  if (x < window_.x || x - window_.x >= window_.width) return false;
  if (y < window_.y || y - window_.y >= window_.height) return false;
  const int row = y - window_.y;
  return (word(x - window_.x, row / kBandRows) >> row % kBandRows & 1) != 0;
}

bool Mask::empty() const {
  for (int band = 0; band < bands(); ++band) {
    for (int column = 0; column < window_.width; ++column) {
      if (word(column, band) != 0) return false;
    }
  }
  return true;
}

std::int64_t Mask::area() const {
  std::int64_t pixels = 0;
  for (int band = 0; band < bands(); ++band) {
    for (int column = 0; column < window_.width; ++column)
      pixels += std::popcount(word(column, band));
  }
  return pixels;
}

void Mask::paint(std::span<bool> pixels) const {
  if (std::ssize(pixels) != std::int64_t{width()} * height()) {
    fail("a mask of {}x{} cannot be painted on {} pixels", width(), height(), pixels.size());
  }
  const int columns = window_.width;
  for (int row = 0; row < window_.height; ++row) {
    const std::uint32_t* in = words_ + std::int64_t{row / kBandRows} * columns;
    bool* out = pixels.data() + std::int64_t{window_.y + row} * width() + window_.x;
    const std::uint32_t bit = 1U << row % kBandRows;
    for (int column = 0; column < columns; ++column) out[column] |= (in[column] & bit) != 0;
  }
}

std::vector<std::uint32_t> Mask::runs() const {
  // Where each run ends. One that reaches a column's foot may go on at the top of the next.
  std::vector<std::uint32_t> ends;
  const auto flip_at = [&](std::uint32_t place) {
    !ends.empty() && ends.back() == place ? ends.pop_back() : ends.push_back(place);
  };
  for (int column = 0; column < window_.width; ++column) {
    auto place = static_cast<std::uint32_t>((window_.x + column) * height() + window_.y);
    std::uint32_t above = 0;
    for (int band = 0; band < bands(); ++band, place += kBandRows) {
      const std::uint32_t bits = word(column, band);
      for (std::uint32_t flips = bits ^ (bits << 1 | above); flips != 0; flips &= flips - 1) {
        flip_at(place + std::countr_zero(flips));
      }
      above = bits >> (kBandRows - 1);
    }
    if (above != 0) flip_at(place);
  }
  const auto pixels = static_cast<std::uint32_t>(width() * height());
  if (ends.empty() || ends.back() != pixels) ends.push_back(pixels);
  std::adjacent_difference(ends.begin(), ends.end(), ends.begin());
  return ends;
}

std::string Mask::rle() const { return compress_runs(runs()); }

}  // namespace foveal
