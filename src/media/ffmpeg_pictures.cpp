// GIF and JPEG 2000 pictures, which FFmpeg decodes as videos of one frame.

#include <cstring>
#include <optional>
#include <string>
#include <utility>

#include "core/error.h"
#include "media/codecs.h"
#include "media/container_check.h"
#include "media/video.h"

namespace foveal::media {
namespace {

void decode_only_frame(std::string_view format, std::string_view demuxer, std::string bytes,
                       const Header& size, std::uint8_t* rgb) {
  const Feed nothing_more = [](const std::stop_token&) { return std::string(); };
  std::optional<VideoFrame> frame;
  try {
    VideoReader reader({{}, std::move(bytes), nothing_more, demuxer}, {});
    frame = reader.next();
    // Damage is reported at the end.
    if (reader.next()) frame.reset();
  } catch (const InvalidInput&) {
    frame.reset();
  } catch (const IoError& error) {
    fail<IoError>("{} is read as a video of one frame: {}", format, error.what());
  }
  if (!frame || frame->image.width != size.width || frame->image.height != size.height) {
    fail("{} is damaged, cut short, or of a kind that FFmpeg does not decode", format);
  }
  std::memcpy(rgb, frame->image.data, frame->image.row_bytes() * frame->image.height);
}

Header gif_header(std::string_view bytes) {
  if (bytes.size() < 10) fail_cut_short("GIF", bytes);
  return {little_endian(bytes, 6, 2), little_endian(bytes, 8, 2)};
}

void decode_gif(std::string_view bytes, std::uint8_t* rgb) {
  ContainerCheck check(bytes);
  check.feed(bytes);
  // FFmpeg paints transparent pixels white. Without the flag they keep their palette's colour.
  constexpr char kTransparent = 1;
  std::string opaque(bytes);
  if (const auto at = check.gif().control_flags; at && *at < opaque.size()) {
    opaque[*at] &= ~kTransparent;
  }
  decode_only_frame("GIF", "gif", std::move(opaque), gif_header(bytes), rgb);
}

Header jpeg2000_header(std::string_view bytes) {
  const auto box = [&](std::string_view name, std::size_t size) {
    const std::size_t at = bytes.find(name);
    if (at == std::string_view::npos || at + name.size() + size > bytes.size()) {
      fail_cut_short("JPEG 2000", bytes);
    }
    return bytes.substr(at + name.size(), size);
  };
  // Method 1 gives the colour space a number. FFmpeg would take CMYK or Lab for RGB.
  constexpr std::uint32_t kSrgb = 16;
  constexpr std::uint32_t kSycc = 18;
  const std::string_view colour = box("colr", 7);
  const std::uint32_t space = colour[0] == 1 ? big_endian(colour, 3, 4) : kSrgb;
  if (space < kSrgb || space > kSycc) {
    fail<Unsupported>("JPEG 2000 is supported only in RGB, grey and YCbCr");
  }
  const std::string_view size = box("ihdr", 8);
  return {big_endian(size, 4, 4), big_endian(size, 0, 4)};
}

void decode_jpeg2000(std::string_view bytes, std::uint8_t* rgb) {
  decode_only_frame("JPEG 2000", "j2k_pipe", std::string(bytes), jpeg2000_header(bytes), rgb);
}

}  // namespace

const Codec kGif = {gif_header, decode_gif};
const Codec kJpeg2000 = {jpeg2000_header, decode_jpeg2000};

}  // namespace foveal::media
