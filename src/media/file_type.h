#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

/// What a file's first bytes say about it.
namespace foveal::media {

enum class FileType : std::uint8_t {
  jpeg,
  png,
  webp,
  bmp,
  tiff,
  heic,
  avif,
  gif,
  jpeg2000,
  /// A picture in a format that foveal does not decode, such as JPEG XL.
  other_image,
  /// Starts as the usual video formats do. It may still hold only sound.
  video,
  /// Also an empty file.
  text,
  /// Other binary data. Only FFmpeg can say whether it is a video.
  unknown,
};

/// How much of a file's start file_type() looks at.
constexpr std::size_t kSignatureBytes = 1024;

FileType file_type(std::string_view start);

constexpr bool is_image(FileType type) { return type <= FileType::other_image; }

/// Whether `bytes` can be text in an ASCII-based encoding, or file names that each end in a NUL.
bool is_text(std::string_view bytes);

/// The name of a format of FileType::other_image, or nothing.
std::string_view other_image_format(std::string_view start);

enum class Container : std::uint8_t {
  matroska,
  mp4,
  avi,
  gif,
  ogg,
  dv,
  y4m,
  transport_stream,
  /// A program stream, or a raw stream such as H.264.
  mpeg,
  other,
  unknown,
};

Container container_of(std::string_view start);

/// Where an MPEG transport stream's sync bytes are. It may start in the middle of a packet.
struct TransportPackets {
  std::size_t first = 0;
  /// 188, or 192 from a camcorder.
  std::size_t size = 0;
};

std::optional<TransportPackets> transport_packets(std::string_view start);

/// FFmpeg's demuxer for a picture format that holds frames: an animation, or whole pictures in a
/// row as in MJPEG. Empty otherwise, or if `bytes` ends before the second picture's header.
/// The file's `name` tells a small second frame from a photo's preview.
std::string_view sequence_demuxer(std::string_view bytes, std::string_view name = {});

/// Whether `name` ends in a dot and one of `extensions`, ignoring its case.
bool has_extension(std::string_view name, std::span<const std::string_view> extensions);

}  // namespace foveal::media
