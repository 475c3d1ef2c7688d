#include <webp/decode.h>

#include "core/error.h"
#include "media/codecs.h"

namespace foveal::media {
namespace {

const std::uint8_t* data_of(std::string_view bytes) {
  return reinterpret_cast<const std::uint8_t*>(bytes.data());
}

[[noreturn]] void fail_decoding(std::string_view bytes) {
  if (bytes.size() - 8 < little_endian(bytes, 4, 4)) fail_cut_short("WebP", bytes);
  fail("WebP is damaged");
}

Header header(std::string_view bytes) {
  WebPBitstreamFeatures features{};
  if (WebPGetFeatures(data_of(bytes), bytes.size(), &features) != VP8_STATUS_OK) {
    fail_decoding(bytes);
  }
  Header header{features.width, features.height};
  // A chunk is a name, a length and the data, padded to an even size.
  for (std::size_t at = 12; at + 8 <= bytes.size();) {
    const std::size_t length = little_endian(bytes, at + 4, 4);
    if (bytes.substr(at, 4) == "EXIF") {
      header.orientation = exif_orientation(bytes.substr(at + 8, length));
      break;
    }
    at += 8 + length + length % 2;
  }
  return header;
}

void decode(std::string_view bytes, std::uint8_t* rgb) {
  int width = 0;
  int height = 0;
  if (WebPGetInfo(data_of(bytes), bytes.size(), &width, &height) == 0 ||
      WebPDecodeRGBInto(data_of(bytes), bytes.size(), rgb, std::size_t{3} * width * height,
                        3 * width) == nullptr) {
    fail_decoding(bytes);
  }
}

}  // namespace

const Codec kWebp = {header, decode};

}  // namespace foveal::media
