#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "foveal/tensor.h"

#pragma GCC visibility push(default)

namespace foveal {

/// The pixels of all of one image's masks, a bit each. Read them through a Mask.
struct MaskBits {
  /// The image's size.
  int width = 0;
  int height = 0;
  /// uint32 [n], on the host.
  Tensor words{};
};

/// Which of an image's pixels belong to one object. Copies share the bits.
class Mask {
 public:
  /// A rectangle of pixels.
  struct Window {
    int x = 0;
    int y = 0;
    int width = 0;
    int height = 0;
  };

  /// From `first_word` on, each band of 32 of the window's rows has a word for each column, whose
  /// lowest bit is the top row. Throws InvalidInput if that lies outside the image or the words.
  Mask(MaskBits bits, Window window, std::int64_t first_word);

  /// The image's size.
  int width() const { return bits_.width; }
  int height() const { return bits_.height; }
  /// No pixel outside it is in the mask.
  Window window() const { return window_; }

  /// False outside the image.
  bool at(int x, int y) const;
  bool empty() const;
  /// The number of pixels.
  std::int64_t area() const;
  /// Sets the mask's pixels in an image of width() x height(), row by row, and leaves the others.
  void paint(std::span<bool> pixels) const;

  /// The lengths of the runs of pixels outside and inside it, in turn, down each column.
  std::vector<std::uint32_t> runs() const;
  /// The same as the "counts" of COCO's compressed RLE.
  std::string rle() const;
  /// Its outer contours joined into one, as pixels x, y. Holes are left out.
  std::vector<std::array<int, 2>> polygon() const;

 private:
  std::uint32_t word(int column, int band) const;
  int bands() const;

  MaskBits bits_;
  Window window_;
  const std::uint32_t* words_ = nullptr;
};

}  // namespace foveal

#pragma GCC visibility pop
