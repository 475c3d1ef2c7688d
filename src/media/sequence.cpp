// Tells one picture from many in the same format.

#include <algorithm>
#include <array>

#include "media/codecs.h"
#include "media/container_check.h"
#include "media/file_type.h"

namespace foveal::media {
namespace {

using namespace std::string_view_literals;

constexpr auto kJpegStart = "\xFF\xD8\xFF"sv;
constexpr auto kJpeg2000Start = "\0\0\0\x0CjP  \r\n\x87\n"sv;
constexpr std::array kMjpegExtensions = {"mjpeg"sv, "mjpg"sv};

bool contains(std::string_view bytes, std::string_view part) {
  return bytes.find(part) != std::string_view::npos;
}

std::string_view from(std::string_view bytes, std::size_t at) {
  return bytes.substr(std::min(at, bytes.size()));
}

struct JpegOutline {
  std::int64_t pixels = 0;
  /// It lists the pictures that follow as its own: a gain map, a depth map, the other eye's view.
  bool has_attachments = false;
  /// What follows its end.
  std::string_view rest;
};

JpegOutline outline_of(std::string_view bytes) {
  JpegOutline jpeg;
  for (std::size_t at = 2; (at = bytes.find('\xFF', at)) < bytes.size() - 1;) {
    const auto marker = static_cast<std::uint8_t>(bytes[at + 1]);
    if (marker == 0xD8 || marker == 0xD9) {
      jpeg.rest = bytes.substr(marker == 0xD9 ? at + 2 : at);
      break;
    }
    // Stuffing, padding and restart markers have no length.
    if (marker < 0xC0 || marker == 0xFF || (marker & 0xF8) == 0xD0) {
      ++at;
      continue;
    }
    const std::string_view segment = bytes.substr(at + 2, big_endian(bytes, at + 2, 2));
    at += 2 + segment.size();
    if (marker <= 0xCF && marker != 0xC4 && marker != 0xCC && segment.size() >= 7) {
      jpeg.pixels = std::int64_t{big_endian(segment, 3, 2)} * big_endian(segment, 5, 2);
    } else if (marker == 0xE2 && from(segment, 2).starts_with("MPF\0"sv)) {
      // The tag NumberOfImages, in either byte order. Only the first of a group has it.
      jpeg.has_attachments |=
          contains(segment, "\xB0\x01\0\x04"sv) || contains(segment, "\x01\xB0\x04\0"sv);
    } else if (marker == 0xE1 && from(segment, 2).starts_with("http://ns.adobe.com/")) {
      jpeg.has_attachments |= contains(segment, "Container:Directory");
    }
  }
  return jpeg;
}

/// Skips what cameras put between frames: padding, or the header of a multipart message.
std::string_view next_jpeg(std::string_view rest) {
  const std::size_t at = rest.substr(0, 1 << 16).find(kJpegStart);
  if (at == std::string_view::npos) return {};
  const std::size_t other = rest.find_first_not_of("\0\xFF\r\n "sv);
  return other >= at || rest.substr(other).starts_with("--") ? rest.substr(at) : "";
}

bool is_jpeg_sequence(std::string_view bytes, std::string_view name) {
  const JpegOutline first = outline_of(bytes);
  for (JpegOutline last = first; !(bytes = next_jpeg(last.rest)).empty();) {
    const JpegOutline next = outline_of(bytes);
    if (next.pixels == 0) return false;
    if (has_extension(name, kMjpegExtensions)) return true;
    // Cameras append a smaller preview to a photo, and do not always list it as an attachment.
    const bool is_frame = next.pixels >= first.pixels || next.pixels == last.pixels;
    if (first.has_attachments ? next.has_attachments : is_frame) return true;
    last = next;
  }
  return false;
}

std::string_view png_demuxer(std::string_view bytes) {
  // A chunk is a length, a name, the data and a checksum.
  for (std::size_t at = 8; at + 12 <= bytes.size();
       at += std::size_t{12} + big_endian(bytes, at, 4)) {
    const std::string_view name = bytes.substr(at + 4, 4);
    if (name == "acTL" && big_endian(bytes, at + 8, 4) > 1) return "apng";
    if (name == "IEND") return from(bytes, at + 12).starts_with("\x89PNG") ? "png_pipe" : "";
  }
  return {};
}

std::string_view webp_demuxer(std::string_view bytes) {
  constexpr int kAnimation = 2;
  if (bytes.size() > 20 && bytes.substr(12, 4) == "VP8X" && (bytes[20] & kAnimation) != 0) {
    return "webp_anim";
  }
  const std::string_view rest = from(bytes, std::size_t{8} + little_endian(bytes, 4, 4));
  return file_type(rest) == FileType::webp ? "webp_pipe" : "";
}

}  // namespace

std::string_view sequence_demuxer(std::string_view bytes, std::string_view name) {
  switch (file_type(bytes)) {
    case FileType::jpeg:
      return is_jpeg_sequence(bytes, name) ? "jpeg_pipe" : "";
    case FileType::png:
      return png_demuxer(bytes);
    case FileType::webp:
      return webp_demuxer(bytes);
    case FileType::bmp: {
      const std::size_t size = little_endian(bytes, 2, 4);
      return size > 0 && file_type(from(bytes, size)) == FileType::bmp ? "bmp_pipe" : "";
    }
    case FileType::gif: {
      ContainerCheck check(bytes);
      check.feed(bytes);
      return check.gif().pictures > 1 ? "gif" : "";
    }
    case FileType::jpeg2000:
      return contains(bytes.substr(1), kJpeg2000Start) ? "j2k_pipe" : "";
    case FileType::video: {
      const std::string_view brand = from(bytes, 4).substr(0, 8);
      return brand == "ftypavis" || brand == "ftypmsf1" || brand == "ftyphevc" ? "mov" : "";
    }
    default:
      return {};
  }
}

}  // namespace foveal::media
