#pragma once

#include <cstddef>
#include <cstdint>
#include <stop_token>
#include <string>
#include <string_view>

#include "media/codecs.h"
#include "media/video.h"
#include "pipeline/inputs.h"

namespace foveal::pipeline {

/// An input as it is on the disk, read but not decoded.
struct Source {
  Input input;
  /// For a video: frames before this one are passed over.
  std::int64_t first_frame = 0;
  /// As Item::input.
  std::size_t number = 0;

  media::FileType type = media::FileType::unknown;
  /// All of an image, or the start of anything else.
  std::string bytes;
  /// For a video on a pipe: what follows `bytes`.
  media::Feed rest;
  /// For a video in a picture's format: as from media::sequence_demuxer().
  std::string_view demuxer;
  media::Header header;
  /// As Item::digest and Item::damaged.
  std::uint64_t digest = 0;
  bool damaged = false;
  /// Whether read() left the file unread for its size.
  bool postponed = false;

  /// Sets `input.error` or `input.stray` if there is no image, and nothing that may be a video. An
  /// image file of over `most_bytes` is postponed.
  void read(std::size_t most_bytes, const std::stop_token& stop);

  bool is_image() const { return input.error.empty() && !input.stray && media::is_image(type); }
  /// The memory that it takes up to its decoding.
  std::size_t footprint() const {
    return is_image() ? bytes.size() + 3 * header.width * header.height : 0;
  }
};

/// Inside a catch block: the message, without `path` in front, since a result names its source.
std::string current_error(std::string_view path);

/// Inside a catch block: whether the file's content is at fault, as for Item::damaged.
bool content_is_at_fault();

}  // namespace foveal::pipeline
