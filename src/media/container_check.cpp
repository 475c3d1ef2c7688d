#include "media/container_check.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>

#include "core/error.h"
#include "media/codecs.h"

namespace foveal::media {
namespace {

constexpr std::uint64_t kSegment = 0x18538067;
constexpr std::uint64_t kCluster = 0x1F43B675;
/// What may stand at the top, in a Segment or in a Cluster (RFC 9559, section 5.1).
constexpr std::array<std::uint64_t, 19> kMatroskaIds = {
    0x1A45DFA3, kSegment,   0x114D9B74, 0x1549A966, 0x1654AE6B, kCluster, 0x1C53BB6B,
    0x1941A469, 0x1043A770, 0x1254C367, 0xE7,       0xA7,       0xAB,     0xA3,
    0xA0,       0xAF,       0x5854,     0xEC,       0xBF};
/// Keeps sums of lengths from overflowing.
constexpr std::uint64_t kLongestPart = std::uint64_t{1} << 60;
constexpr std::size_t kTransportPacketBytes = 188;
/// A DV frame is a whole number of DIF sequences.
constexpr std::uint64_t kDifSequenceBytes = 12000;
constexpr std::string_view kY4mFrame = "FRAME\n";

/// The length of an EBML number, from its first byte. 9 is invalid.
std::size_t ebml_length(char first) { return std::countl_zero(std::uint8_t(first)) + 1; }

}  // namespace

ContainerCheck::ContainerCheck(std::string_view start) : container_(container_of(start)) {
  if (container_ == Container::y4m) {
    const std::size_t frames = start.find('\n') + 1;
    if (start.substr(frames).starts_with(kY4mFrame)) y4m_frames_ = frames;
  }
  if (const auto packets = transport_packets(start);
      packets && container_ == Container::transport_stream) {
    next_header_ = packets->first;
    packet_size_ = packets->size;
  }
}

void ContainerCheck::feed(std::string_view bytes) {
  const std::uint64_t start = position_;
  const std::uint64_t end = start + bytes.size();
  while (!done_ && (position_ = std::max(position_, next_header_)) < end) {
    header_ += bytes[position_++ - start];
    parse();
  }
  position_ = end;
}

void ContainerCheck::read(int file, const std::stop_token& stop) {
  struct stat status{};
  if (::fstat(file, &status) != 0) fail_io("the video", "read");
  const auto size = static_cast<std::uint64_t>(status.st_size);
  std::string piece(container_ == Container::transport_stream ? 1 << 16 : 16, '\0');
  while (!done_ && !stop.stop_requested() &&
         (position_ = std::max(position_, next_header_)) < size) {
    const ssize_t count = ::pread(file, piece.data(), piece.size(), static_cast<off_t>(position_));
    if (count < 0) fail_io("the video", "read");
    if (count == 0) break;
    feed({piece.data(), static_cast<std::size_t>(count)});
  }
  position_ = size;
}

std::string ContainerCheck::fault(std::uint64_t packet_bytes) const {
  const bool ends_in_a_frame =
      (container_ == Container::dv && position_ % kDifSequenceBytes != 0) ||
      (y4m_frames_ && packet_bytes > 0 &&
       (position_ - *y4m_frames_) % (kY4mFrame.size() + packet_bytes) != 0);
  if (position_ < promised_ || ends_in_a_frame) {
    return fmt::format("it is cut short after {} bytes", position_);
  }
  return broken_at_ ? fmt::format("its structure is broken at byte {}", *broken_at_) : "";
}

void ContainerCheck::skip(std::uint64_t size) {
  next_header_ = position_ + std::min(size, kLongestPart);
  header_.clear();
}

void ContainerCheck::parse() {
  switch (container_) {
    case Container::matroska:
      return parse_matroska();
    case Container::mp4:
      return parse_mp4();
    case Container::avi:
      return parse_avi();
    case Container::gif:
      return parse_gif();
    case Container::ogg:
      return parse_ogg();
    case Container::transport_stream:
      return parse_transport_packet();
    default:
      done_ = true;
  }
}

void ContainerCheck::parse_matroska() {
  const std::string_view header = header_;
  const std::size_t id_bytes = ebml_length(header[0]);
  if (header.size() <= id_bytes) return;
  const auto id = big_endian<std::uint64_t>(header, 0, id_bytes);
  const std::size_t size_bytes = ebml_length(header[id_bytes]);
  if (size_bytes > 8 || std::ranges::find(kMatroskaIds, id) == kMatroskaIds.end()) {
    const std::uint64_t start = position_ - header.size();
    if (!segment_end_ || start < *segment_end_) broken_at_ = start;
    done_ = true;
    return;
  }
  if (header.size() < id_bytes + size_bytes) return;
  // A live stream writes all ones for a size that it does not know yet.
  const std::uint64_t ones = (std::uint64_t{1} << 7 * size_bytes) - 1;
  const std::uint64_t size = big_endian<std::uint64_t>(header, id_bytes, size_bytes) & ones;
  const bool has_children = id == kSegment || id == kCluster;
  const bool is_open = has_children && size == ones;
  if (!is_open) promised_ = std::max(promised_, position_ + size);
  if (id == kSegment) segment_end_ = is_open ? std::nullopt : std::optional(position_ + size);
  skip(has_children ? 0 : size);
}

void ContainerCheck::parse_mp4() {
  if (header_.size() < 8) return;
  std::uint64_t size = big_endian(header_, 0, 4);
  if (size == 1) {
    if (header_.size() < 16) return;
    size = big_endian<std::uint64_t>(header_, 8, 8);
  }
  // A size of 0 reaches to the end of the file.
  done_ = size < header_.size();
  if (done_) return;
  const std::string type = header_.substr(4, 4);
  skip(size - header_.size());
  // Anything else may be a trailer that only looks like a box.
  if (type == "mdat" || type == "moov" || type == "moof") promised_ = next_header_;
}

void ContainerCheck::parse_avi() {
  if (header_.size() < 8) return;
  const std::uint32_t size = little_endian(header_, 4, 4);
  // A writer that cannot seek leaves a huge size.
  done_ = !header_.starts_with("RIFF") || size >= 0x7FFFFFFF;
  if (done_) return;
  skip(size);
  // Some cameras count the header too.
  promised_ = next_header_ - 8;
}

void ContainerCheck::parse_gif() {
  const auto first = static_cast<std::uint8_t>(header_[0]);
  const auto colour_table = [](char flags) { return (flags & 0x80) != 0 ? 6U << (flags & 7) : 0; };
  if (in_gif_block_) {
    // A block's data comes in counted pieces, up to an empty one.
    in_gif_block_ = first != 0;
    skip(first);
  } else if (position_ == header_.size()) {
    if (header_.size() == 13) skip(colour_table(header_[10]));
  } else if (first == '!') {
    in_gif_block_ = header_.size() == 2;
    if (header_ == "!\xF9" && gif_.pictures == 0) gif_.control_flags = position_ + 1;
    if (in_gif_block_) skip(0);
  } else if (first == ',') {
    if (header_.size() == 1) ++gif_.pictures;
    in_gif_block_ = header_.size() == 10;
    if (in_gif_block_) skip(colour_table(header_[9]) + 1);
  } else {
    if (first != ';') broken_at_ = position_ - 1;
    done_ = true;
  }
  // Some writers leave out the final ';'.
  if (!done_ && (in_gif_block_ || !header_.empty()))
    promised_ = std::max(next_header_, position_) + 1;
}

void ContainerCheck::parse_ogg() {
  // A page's header ends in a count of segments and the length of each.
  constexpr std::size_t kFixedBytes = 27;
  if (header_.size() < kFixedBytes) return;
  done_ = !header_.starts_with("OggS");
  if (done_) return;
  promised_ = position_ - header_.size() + kFixedBytes + std::uint8_t(header_[kFixedBytes - 1]);
  if (position_ < promised_) return;
  for (const char length : header_.substr(kFixedBytes)) promised_ += std::uint8_t(length);
  skip(promised_ - position_);
}

void ContainerCheck::parse_transport_packet() {
  // After a gap, the search for a sync byte starts again.
  if (header_[0] != 'G') return skip(0);
  promised_ = position_ - header_.size() + kTransportPacketBytes;
  if (header_.size() < 6) return;
  const bool starts_unit = (header_[1] & 0x40) != 0;
  const bool has_adaptation = (header_[3] & 0x20) != 0;
  const std::size_t payload = has_adaptation ? 5 + std::uint8_t(header_[4]) : 4;
  const bool has_room = starts_unit && payload + 4 <= kTransportPacketBytes;
  if (has_room && header_.size() < payload + 4) return;

  const std::uint32_t pid = big_endian(header_, 1, 2) & 0x1FFF;
  const int counter = header_[3] & 0x0F;
  const bool starts_video = has_room && big_endian(header_, payload, 4) >> 4 == 0x1E;
  if (const auto last = counters_.find(pid); last != counters_.end()) {
    // A jump is harmless where another recording was joined on: that starts with a discontinuity
    // or random access flag, or counts from 0.
    const bool flagged = has_adaptation && header_[4] != 0 && (header_[5] & 0xC0) != 0;
    const bool joined = flagged || (starts_unit && counter == 0);
    if (((counter - last->second) & 0x0F) > 1 && !joined) {
      broken_at_ = position_ - header_.size();
      done_ = true;
    }
    last->second = counter;
    // The recording that was joined on may use this PID for something else.
    if (has_room && !starts_video) counters_.erase(last);
  } else if (starts_video) {
    counters_[pid] = counter;
  }
  skip(packet_size_ - header_.size());
}

bool has_index_first(std::string_view start) {
  for (std::size_t at = 0; at + 8 <= start.size(); at += std::max(8U, big_endian(start, at, 4))) {
    const std::string_view type = start.substr(at + 4, 4);
    if (type == "moov" || type == "mdat") return type == "moov";
  }
  return false;
}

}  // namespace foveal::media
