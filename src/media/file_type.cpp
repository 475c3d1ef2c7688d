#include "media/file_type.h"

#include <algorithm>
#include <bitset>
#include <initializer_list>

#include "core/text.h"
#include "media/codecs.h"

namespace foveal::media {
namespace {

using namespace std::string_view_literals;

bool has_at(std::string_view bytes, std::size_t at, std::initializer_list<std::string_view> any) {
  return at < bytes.size() &&
         std::ranges::any_of(
             any,
             [&](std::string_view signature) { return bytes.substr(at).starts_with(signature); });
}

/// H.264 or H.265 that opens with parameters, a delimiter or SEI, or one of the older MPEG streams.
bool has_start_code(std::string_view start) {
  return (has_at(start, 0, {"\0\0\0\x01"sv}) &&
          has_at(start, 4, {"\x67", "\x27", "\x09", "\x06", "\x40\x01", "\x46\x01", "\x4E\x01"})) ||
         (has_at(start, 0, {"\0\0\x01"sv}) && has_at(start, 3, {"\xBA", "\xB3", "\xB0"}));
}

/// RealMedia, NUT, AV1 without a container, and what Dahua's and Hikvision's recorders export.
bool is_rarer_video(std::string_view start) {
  return has_at(start, 0, {".RMF\0"sv, "nut/multimedia container\0"sv, "\x12\0\x0A"sv}) ||
         (has_at(start, 0, {"DHAV", "DAHUA", "IMKH"}) && !is_text(start));
}

}  // namespace

bool has_extension(std::string_view name, std::span<const std::string_view> extensions) {
  const std::size_t dot = name.rfind('.');
  if (dot == std::string_view::npos) return false;
  return std::ranges::count(extensions, ascii_lower(name.substr(dot + 1))) > 0;
}

bool is_text(std::string_view bytes) {
  std::bitset<32> controls;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const auto byte = static_cast<std::uint8_t>(bytes[i]);
    if (byte == 0) {
      // No name is empty, and a row of one-letter names is wide text or numbers.
      if (has_at(bytes, i + 1, {"\0"sv})) return false;
      if (has_at(bytes, i + 2, {"\0"sv}) && has_at(bytes, i + 4, {"\0"sv})) return false;
    } else if (byte < '\t' || (byte > '\r' && byte < ' ')) {
      controls.set(byte);
    }
  }
  // Text can hold the odd control character, such as ESC. Binary data holds many kinds.
  return controls.count() <= 2;
}

std::string_view other_image_format(std::string_view start) {
  if (has_at(start, 4, {"JXL \r\n"})) return "JPEG XL";
  if (has_at(start, 4, {"ftypcrx "}) || has_at(start, 0, {"II*\0\x10\0\0\0CR"sv})) {
    return "camera raw";
  }
  return {};
}

std::optional<TransportPackets> transport_packets(std::string_view start) {
  start = start.substr(0, kSignatureBytes);
  for (const std::size_t size : {188, 192}) {
    for (std::size_t first = 0; first < size && first + 3 * size < start.size(); ++first) {
      std::size_t at = first;
      while (at < start.size() && start[at] == 'G') at += size;
      if (at < start.size()) continue;
      return is_text(start) ? std::nullopt : std::optional(TransportPackets{first, size});
    }
  }
  return std::nullopt;
}

Container container_of(std::string_view start) {
  start = start.substr(0, kSignatureBytes);
  if (has_at(start, 0, {"\x1A\x45\xDF\xA3"})) return Container::matroska;
  if (has_at(start, 0, {"RIFF"}) && has_at(start, 8, {"AVI "})) return Container::avi;
  if (has_at(start, 4, {"ftyp"}) ||
      (has_at(start, 0, {"\0"sv}) && has_at(start, 4, {"moov", "mdat", "wide", "free", "skip"}))) {
    return Container::mp4;
  }
  if (has_at(start, 0, {"GIF87a", "GIF89a"})) return Container::gif;
  // Ogg more often holds only sound. Its first pages name each stream's codec.
  if (has_at(start, 0, {"OggS\0"sv}) && (start.find("\x80theora") != std::string_view::npos ||
                                         start.find("OVP80") != std::string_view::npos)) {
    return Container::ogg;
  }
  if (has_at(start, 0, {"\x1F\x07\0\x3F"sv, "\x1F\x07\0\xBF"sv})) return Container::dv;
  if (has_at(start, 0, {"YUV4MPEG2"})) return Container::y4m;
  // FLV, ASF, IVF and MXF.
  if (has_at(start, 0, {"FLV\x01", "\x30\x26\xB2\x75", "DKIF\0"sv, "\x06\x0E\x2B\x34"})) {
    return Container::other;
  }
  if (has_start_code(start)) return Container::mpeg;
  return transport_packets(start) ? Container::transport_stream : Container::unknown;
}

FileType file_type(std::string_view start) {
  start = start.substr(0, kSignatureBytes);
  if (has_at(start, 0, {"\xFF\xD8\xFF"})) return FileType::jpeg;
  if (has_at(start, 0, {"\x89PNG"})) return FileType::png;
  if (has_at(start, 0, {"RIFF"}) && has_at(start, 8, {"WEBP"})) return FileType::webp;
  // Two letters would match text too; the size of the second header is below 256.
  if (has_at(start, 0, {"BM"}) && has_at(start, 15, {"\0\0\0"sv})) return FileType::bmp;
  if (has_at(start, 0, {"GIF87a", "GIF89a"})) return FileType::gif;
  if (has_at(start, 4, {"jP  \r\n"})) {
    return has_at(start, 20, {"mjp2"}) ? FileType::video : FileType::jpeg2000;
  }
  if (!other_image_format(start).empty()) return FileType::other_image;
  if (has_at(start, 0, {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv})) return FileType::tiff;
  if (has_at(start, 4, {"ftyp"})) {
    if (has_at(start, 8, {"avif", "heic", "heix", "heim", "heis", "mif1", "mif2"})) {
      const std::string_view brands = start.substr(0, big_endian(start, 0, 4));
      return brands.find("avif") != std::string_view::npos ? FileType::avif : FileType::heic;
    }
    if (has_at(start, 8, {"M4A ", "M4B "})) return FileType::unknown;
  }
  if (container_of(start) != Container::unknown || is_rarer_video(start)) return FileType::video;
  // Netpbm's header is text, and its pixels can all be printable.
  if (has_at(start, 0, {"P5\n", "P6\n", "P7\n"})) return FileType::unknown;
  const bool utf16 = has_at(start, 0, {"\xFF\xFE", "\xFE\xFF"});
  return utf16 || is_text(start) ? FileType::text : FileType::unknown;
}

}  // namespace foveal::media
