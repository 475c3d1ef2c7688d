#include "pipeline/sources/standard_input.h"

#include <array>
#include <mutex>
#include <string_view>
#include <utility>

#include "core/descriptor.h"
#include "core/file.h"
#include "media/file_type.h"

namespace foveal::pipeline {
namespace {

using namespace std::string_view_literals;

/// What has been read to see what it is, and is still to be consumed.
struct Lookahead {
  /// False at the end, or at a stop.
  bool fill(const std::stop_token& stop) {
    std::array<char, 1 << 16> piece{};
    const ssize_t count = read_until_stopped(STDIN_FILENO, piece.data(), piece.size(), stop);
    if (count < 0) fail_io("standard input", "read");
    bytes.append(piece.data(), count);
    return count > 0;
  }

  std::mutex mutex;
  std::string bytes;
};

Lookahead& lookahead() {
  static Lookahead instance;
  return instance;
}

/// Whether `start` holds a whole name, whose writer may be waiting for the result.
bool holds_a_name(std::string_view start) {
  if (media::file_type(start) != media::FileType::text) return false;
  const std::size_t first = start.find_first_not_of("\r\n");
  // A camera sends a multipart message's boundary and headers ahead of its first picture.
  return first != std::string_view::npos && !start.substr(first).starts_with("--") &&
         start.find_first_of("\n\r\0"sv, first) != std::string_view::npos;
}

}  // namespace

std::string read_standard_input(const std::stop_token& stop) {
  Lookahead& ahead = lookahead();
  const std::scoped_lock lock(ahead.mutex);
  if (ahead.bytes.empty()) ahead.fill(stop);
  return std::exchange(ahead.bytes, {});
}

std::string peek_standard_input(std::size_t size) {
  Lookahead& ahead = lookahead();
  const std::scoped_lock lock(ahead.mutex);
  while (ahead.bytes.size() < size && is_readable(STDIN_FILENO, 100) && ahead.fill({})) {
  }
  return ahead.bytes;
}

std::string start_of_standard_input(const std::stop_token& stop) {
  Lookahead& ahead = lookahead();
  const std::scoped_lock lock(ahead.mutex);
  while (ahead.bytes.size() < media::kSignatureBytes &&
         (!holds_a_name(ahead.bytes) || is_readable(STDIN_FILENO, 100)) && ahead.fill(stop)) {
  }
  return ahead.bytes;
}

}  // namespace foveal::pipeline
