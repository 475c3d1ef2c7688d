#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "media/file_type.h"

namespace foveal::media {

/// Finds missing frames, which FFmpeg passes over with an exit status of 0. It follows the lengths
/// that a container gives its parts, and a transport stream's continuity counters.
class ContainerCheck {
 public:
  struct GifOutline {
    int pictures = 0;
    /// Where the first picture's Graphic Control Extension has its flags.
    std::optional<std::uint64_t> control_flags;
  };

  explicit ContainerCheck(std::string_view start);

  /// Takes the next piece of a stream.
  void feed(std::string_view bytes);
  /// Instead of feed(): reads only the parts' headers from a regular file.
  void read(int file, const std::stop_token& stop);

  /// After the last byte: what is wrong, or nothing. `packet_bytes` is the size of the video's
  /// first packet, or 0 if it has none.
  std::string fault(std::uint64_t packet_bytes) const;

  const GifOutline& gif() const { return gif_; }

 private:
  /// Each is called for every byte added to `header_`, and acts once the header is whole.
  void parse();
  void parse_matroska();
  void parse_mp4();
  void parse_avi();
  void parse_gif();
  void parse_ogg();
  void parse_transport_packet();

  /// The next header lies `size` bytes on.
  void skip(std::uint64_t size);

  Container container_;
  bool done_ = false;
  std::string header_;
  std::uint64_t position_ = 0;
  std::uint64_t next_header_ = 0;
  /// The least length of a whole file.
  std::uint64_t promised_ = 0;
  std::optional<std::uint64_t> broken_at_;

  /// Matroska: where the Segment ends, if it says.
  std::optional<std::uint64_t> segment_end_;
  GifOutline gif_;
  bool in_gif_block_ = false;
  /// Y4M: where the frames begin, if they have no parameters and so are all of one length.
  std::optional<std::uint64_t> y4m_frames_;
  /// Transport streams: the packets' size, and the last continuity counter of each video PID.
  std::size_t packet_size_ = 0;
  std::map<std::uint32_t, int> counters_;
};

/// Whether an MP4 file's index comes before its frames, so that it can be read without seeking.
bool has_index_first(std::string_view start);

}  // namespace foveal::media
