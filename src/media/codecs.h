#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "foveal/image.h"

namespace foveal::media {

enum class FileType : std::uint8_t {
  jpeg,
  png,
  webp,
  bmp,
  tiff,
  /// A picture in a format that foveal does not decode, such as HEIC.
  other_image,
  video,
  unknown,
};

/// How much of a file's start file_type() looks at.
constexpr std::size_t kSignatureBytes = 512;

FileType file_type(std::string_view start);

constexpr bool is_image(FileType type) { return type <= FileType::other_image; }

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

/// True for an upright, single-scan, 8-bit YCbCr JPEG whose data is intact.
bool is_plain_jpeg(std::string_view bytes);

/// Both take a host image in RGB.
std::string encode_jpeg(const Image& image, int quality = 92);
std::string encode_png(const Image& image);

/// An uninitialised host image in RGB, which its maker fills through pixels_of().
Image new_image(std::int64_t width, std::int64_t height);

inline std::uint8_t* pixels_of(const Image& image) { return const_cast<std::uint8_t*>(image.data); }

/// The orientation in an EXIF block, which starts at its TIFF header. 1 if there is none.
int exif_orientation(std::string_view block);

[[noreturn]] void fail_cut_short(std::string_view format, std::string_view bytes);

/// An unsigned integer of `size` bytes that the caller knows to lie inside `bytes`.
constexpr std::uint32_t big_endian(std::string_view bytes, std::size_t at, std::size_t size) {
  std::uint32_t value = 0;
  for (const char byte : bytes.substr(at, size)) value = value << 8 | std::uint8_t(byte);
  return value;
}

constexpr std::uint32_t little_endian(std::string_view bytes, std::size_t at, std::size_t size) {
  std::uint32_t value = 0;
  while (size-- > 0) value = value << 8 | std::uint8_t(bytes[at + size]);
  return value;
}

}  // namespace foveal::media
