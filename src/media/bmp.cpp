#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "core/error.h"
#include "core/shape.h"
#include "media/codecs.h"

namespace foveal::media {
namespace {

enum Compression : std::uint8_t { kNone = 0, kRuns8 = 1, kRuns4 = 2, kMasks = 3, kAlphaMasks = 6 };

class BmpReader {
 public:
  explicit BmpReader(std::string_view bytes) : bytes_(bytes) {
    constexpr std::size_t kFileHeader = 14;
    const std::size_t info_size = field(kFileHeader, 4);
    const bool os2 = info_size == 12;
    if (!os2 && info_size < 40) fail("BMP is damaged: its header has {} bytes", info_size);
    width_ = static_cast<std::int32_t>(os2 ? field(18, 2) : field(18, 4));
    const std::int64_t height = static_cast<std::int32_t>(os2 ? field(20, 2) : field(22, 4));
    top_down_ = height < 0;
    height_ = std::abs(height);
    bits_ = field(os2 ? 24 : 28, 2);
    compression_ = os2 ? 0 : field(30, 4);
    data_ = field(10, 4);
    check_kind();

    if (bits_ == 16) masks_ = {0x7C00, 0x3E0, 0x1F};
    if (has_masks()) masks_ = {field(54, 4), field(58, 4), field(62, 4)};
    if (bits_ > 8) return;
    const std::size_t listed = os2 ? 0 : field(46, 4);
    const std::size_t colours = listed == 0 ? 1U << bits_ : std::min(listed, palette_.size());
    for (std::size_t i = 0; i < colours; ++i) {
      palette_[i] = field(kFileHeader + info_size + i * (os2 ? 3 : 4), 3);
    }
  }

  Header header() const { return {width_, height_}; }

  void decode(std::uint8_t* rgb) const {
    if (compression_ == kRuns8 || compression_ == kRuns4) return decode_runs(rgb);
    const std::int64_t used = ceil_div(width_ * bits_, 8);
    const std::int64_t stride = round_up(used, 4);
    if (data_ + stride * (height_ - 1) + used > bytes_.size()) fail_cut_short("BMP", bytes_);
    for (std::int64_t y = 0; y < height_; ++y) {
      const std::string_view row = bytes_.substr(data_ + y * stride);
      for (std::int64_t x = 0; x < width_; ++x) {
        put(rgb, x, y,
            bits_ <= 8 ? palette_[index(row, x)] : little_endian(row, x * bits_ / 8, bits_ / 8));
      }
    }
  }

 private:
  bool has_masks() const { return compression_ == kMasks || compression_ == kAlphaMasks; }

  void check_kind() const {
    const bool plain = compression_ == kNone && (bits_ == 24 || std::has_single_bit(bits_));
    const bool masked = has_masks() && (bits_ == 16 || bits_ == 32);
    const bool runs =
        (compression_ == kRuns8 && bits_ == 8) || (compression_ == kRuns4 && bits_ == 4);
    if (bits_ > 32 || !(plain || masked || runs)) {
      fail<Unsupported>("BMP with {} bits a pixel and compression {} is not supported", bits_,
                        compression_);
    }
  }

  std::uint32_t field(std::size_t at, std::size_t size) const {
    if (at + size > bytes_.size()) fail_cut_short("BMP", bytes_);
    return little_endian(bytes_, at, size);
  }

  /// The palette index of pixel `x` in packed bytes, highest bits first.
  std::size_t index(std::string_view packed, std::int64_t x) const {
    const auto byte = static_cast<std::uint8_t>(packed[x * bits_ / 8]);
    return byte >> (8 - bits_ - x * bits_ % 8) & ((1U << bits_) - 1);
  }

  void put(std::uint8_t* rgb, std::int64_t x, std::int64_t y, std::uint32_t value) const {
    std::uint8_t* out = rgb + 3 * ((top_down_ ? y : height_ - 1 - y) * width_ + x);
    // Each channel's highest bit goes to bit 7, and as in OpenCV the bits it lacks stay zero.
    for (const std::uint32_t mask : masks_) {
      *out++ = std::uint64_t{value & mask} << 8 >> std::bit_width(mask);
    }
  }

  void decode_runs(std::uint8_t* rgb) const {
    for (std::int64_t y = 0; y < height_; ++y) {
      for (std::int64_t x = 0; x < width_; ++x) put(rgb, x, y, palette_[0]);
    }
    std::size_t at = data_;
    for (std::int64_t x = 0, y = 0; y < height_;) {
      const std::int64_t count = field(at, 1);
      const std::int64_t code = field(at + 1, 1);
      at += 2;
      if (count > 0) {
        for (std::int64_t i = 0; i < count && x < width_; ++i) {
          put(rgb, x++, y, palette_[index(bytes_.substr(at - 1), i % (8 / bits_))]);
        }
      } else if (code == 0) {  // The end of a row.
        x = 0;
        ++y;
      } else if (code == 1) {  // The end of the picture.
        return;
      } else if (code == 2) {  // A jump.
        x += field(at, 1);
        y += field(at + 1, 1);
        at += 2;
      } else {  // That many pixels as they are, padded to 16 bits.
        const std::size_t size = 2 * ceil_div(code * bits_, 16);
        if (at + size > bytes_.size()) fail_cut_short("BMP", bytes_);
        for (std::int64_t i = 0; i < code && x < width_; ++i) {
          put(rgb, x++, y, palette_[index(bytes_.substr(at), i)]);
        }
        at += size;
      }
    }
  }

  std::string_view bytes_;
  std::int64_t width_ = 0;
  std::int64_t height_ = 0;
  bool top_down_ = false;
  std::uint32_t bits_ = 0;
  std::uint32_t compression_ = kNone;
  std::size_t data_ = 0;
  std::array<std::uint32_t, 3> masks_ = {0xFF0000, 0xFF00, 0xFF};
  std::array<std::uint32_t, 256> palette_{};
};

}  // namespace

const Codec kBmp = {
    [](std::string_view bytes) { return BmpReader(bytes).header(); },
    [](std::string_view bytes, std::uint8_t* rgb) { BmpReader(bytes).decode(rgb); }};

}  // namespace foveal::media
