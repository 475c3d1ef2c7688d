#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "foveal/image.h"
#include "foveal/tensor.h"
#include "media/file_type.h"

namespace foveal::media {

/// What a file's header says, before any pixel is decoded.
struct Header {
  /// As stored, before the orientation applies.
  std::int64_t width = 0;
  std::int64_t height = 0;
  /// As in EXIF: 1 is upright.
  int orientation = 1;
};

/// Throws InvalidInput for a file that is no image, is damaged, or is past the pixel limit.
Header read_header(std::string_view bytes);

/// Throws InvalidInput for what stands in for a file: nothing at all, or a Git LFS pointer.
void refuse_placeholder(std::string_view start);

/// A format's reader. Errors leave out the file's name.
struct Codec {
  Header (*header)(std::string_view bytes);
  /// Fills `rgb`, which has the header's size, as stored.
  void (*decode)(std::string_view bytes, std::uint8_t* rgb);
};

extern const Codec kJpeg;
extern const Codec kPng;
extern const Codec kWebp;
extern const Codec kBmp;
extern const Codec kTiff;
extern const Codec kHeif;
extern const Codec kAvif;
extern const Codec kGif;
extern const Codec kJpeg2000;

/// True for an upright, single-scan, 8-bit YCbCr JPEG with 8-bit quantization tables, whose data is
/// intact.
bool is_plain_jpeg(std::string_view bytes);

/// Both take a host image in RGB.
std::string encode_jpeg(const Image& image, int quality = 92);
std::string encode_png(const Image& image);
/// From uint8 or uint16 [H,W] on the host, whose numbers it keeps.
std::string encode_grey_png(const Tensor& levels);

/// An uninitialized host image in RGB, which its maker fills through pixels_of().
Image new_image(std::int64_t width, std::int64_t height);

inline std::uint8_t* pixels_of(const Image& image) { return const_cast<std::uint8_t*>(image.data); }

/// The orientation in an EXIF block, which starts at its TIFF header. 1 if there is none.
int exif_orientation(std::string_view block);

/// A host image in RGB, turned as an EXIF orientation says.
Image upright(const Image& stored, int orientation);

[[noreturn]] void fail_cut_short(std::string_view format, std::string_view bytes);

/// An unsigned integer of `size` bytes that the caller knows to lie inside `bytes`.
template <class T = std::uint32_t>
constexpr T big_endian(std::string_view bytes, std::size_t at, std::size_t size) {
  T value = 0;
  for (const char byte : bytes.substr(at, size)) value = value << 8 | std::uint8_t(byte);
  return value;
}

constexpr std::uint32_t little_endian(std::string_view bytes, std::size_t at, std::size_t size) {
  std::uint32_t value = 0;
  while (size-- > 0) value = value << 8 | std::uint8_t(bytes[at + size]);
  return value;
}

}  // namespace foveal::media
