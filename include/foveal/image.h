#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

#include "foveal/device.h"

#pragma GCC visibility push(default)

namespace foveal {

/// The meaning of a pixel's bytes. Alpha is ignored.
enum class PixelFormat : std::uint8_t { rgb, bgr, rgba, bgra, grey };

constexpr int channels_of(PixelFormat format) {
  if (format == PixelFormat::grey) return 1;
  return format == PixelFormat::rgb || format == PixelFormat::bgr ? 3 : 4;
}

/// Interleaved 8-bit pixels on the host or a GPU. Copies share the pixels.
struct Image {
  const std::uint8_t* data = nullptr;
  int width = 0;
  int height = 0;
  PixelFormat format = PixelFormat::rgb;
  /// Bytes from one row to the next. 0 means that rows follow each other without a gap.
  std::ptrdiff_t stride = 0;
  Device device = Device::cpu();
  /// Keeps `data` alive, if the image owns it.
  std::shared_ptr<const void> owner{};

  std::ptrdiff_t row_bytes() const {
    return stride != 0 ? stride : std::ptrdiff_t{width} * channels_of(format);
  }
};

/// Decodes JPEG, PNG, WebP, BMP, TIFF, AVIF, HEIC, GIF or JPEG 2000, by content, to upright RGB.
Image decode_image(std::span<const std::byte> encoded);
Image read_image(const std::filesystem::path& path);

/// Corners in image pixels.
struct Box {
  float x1 = 0;
  float y1 = 0;
  float x2 = 0;
  float y2 = 0;
};

}  // namespace foveal

#pragma GCC visibility pop
