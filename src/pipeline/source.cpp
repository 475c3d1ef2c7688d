#include "pipeline/source.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <memory>
#include <new>
#include <utility>

#include "core/descriptor.h"
#include "core/error.h"
#include "core/file.h"
#include "core/hash.h"
#include "core/limits.h"
#include "pipeline/standard_input.h"

namespace foveal::pipeline {
namespace {

/// How much of a picture file is searched for a second frame, so that a long MJPEG recording is
/// not read into memory.
constexpr std::size_t kSequenceBytes = std::size_t{64} << 20;

void check_length(std::size_t bytes) {
  if (bytes > limits::kImageFileBytes) {
    fail("the file is past the limit of {} bytes", limits::kImageFileBytes);
  }
}

/// Appends to `bytes` until it has `size`, or the file ends.
void read_up_to(const Descriptor& file, std::size_t size, Source& source) {
  std::size_t done = source.bytes.size();
  if (done >= size) return;
  source.bytes.resize(size);
  while (done < size) {
    const ssize_t count = ::read(file.get(), source.bytes.data() + done, size - done);
    if (count < 0 && errno != EINTR) fail_io(source.input.path, "read");
    if (count == 0) break;
    if (count > 0) done += count;
  }
  source.bytes.resize(done);
}

/// Sets the type, which is video for a picture format that holds frames.
void classify(Source& source) {
  source.demuxer = media::sequence_demuxer(source.bytes, source.input.path);
  source.type = source.demuxer.empty() ? media::file_type(source.bytes) : media::FileType::video;
}

/// Reads a pipe, which can be read only once: all of an image, or the start of a video.
void read_pipe(Source& source, media::Feed feed, const std::stop_token& stop) {
  std::size_t next_look = media::kSignatureBytes;
  for (std::string piece; !(piece = feed(stop)).empty();) {
    source.bytes += piece;
    check_length(source.bytes.size());
    if (source.bytes.size() < next_look) continue;
    classify(source);
    if (!media::is_image(source.type)) break;
    next_look = source.bytes.size() + source.bytes.size() / 4;
  }
  classify(source);
  if (!media::is_image(source.type)) source.rest = std::move(feed);
}

media::Feed feed_of(Descriptor pipe, const std::string& path) {
  return [pipe = std::make_shared<Descriptor>(std::move(pipe)), path](const std::stop_token& stop) {
    std::string piece(1 << 16, '\0');
    const ssize_t count = read_until_stopped(pipe->get(), piece.data(), piece.size(), stop);
    if (count < 0) fail_io(path, "read");
    piece.resize(count);
    return piece;
  };
}

void read_path(Source& source, std::size_t most_bytes, const std::stop_token& stop) {
  const std::string& path = source.input.path;
  // Without O_NONBLOCK, opening a named pipe would wait for its writer beyond any stop.
  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) fail_io(path, "open");
  if (!S_ISREG(status.st_mode)) return read_pipe(source, feed_of(std::move(file), path), stop);
  const auto size = static_cast<std::size_t>(status.st_size);
  read_up_to(file, std::min(size, media::kSignatureBytes), source);
  classify(source);
  if (!media::is_image(source.type)) return;
  source.postponed = std::min(size, limits::kImageFileBytes) > most_bytes;
  if (source.postponed) return;
  read_up_to(file, std::min(size, kSequenceBytes), source);
  classify(source);
  if (!media::is_image(source.type)) return;
  check_length(size);
  read_up_to(file, size, source);
}

}  // namespace

void Source::read(std::size_t most_bytes, const std::stop_token& stop) {
  if (input.stray || !input.error.empty()) return;
  try {
    bytes.clear();
    postponed = false;
    if (input.path == kStandardInput) {
      read_pipe(*this, read_standard_input, stop);
    } else {
      read_path(*this, most_bytes, stop);
    }
    input.stray = type == media::FileType::text && input.optional;
    if (input.stray || postponed || type == media::FileType::video) return;
    if (media::is_image(type) || is_named_as_picture(input.path)) {
      if (media::is_image(type)) digest = digest_of(bytes);
      header = media::read_header(bytes);
    } else if (type == media::FileType::text) {
      media::refuse_placeholder(bytes);
      fail("this is text, not an image or a video; a list of files is named .txt, .lst or .list");
    }
  } catch (const std::exception&) {
    input.error = current_error(input.path);
    damaged = content_is_at_fault();
    bytes = std::string();
  }
}

std::string current_error(std::string_view path) {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return "out of host memory";
  } catch (const std::exception& error) {
    std::string_view message = error.what();
    if (message.starts_with(path) && message.substr(path.size()).starts_with(": ")) {
      message.remove_prefix(path.size() + 2);
    }
    return std::string(message);
  }
}

bool content_is_at_fault() {
  try {
    throw;
  } catch (const InvalidInput&) {
    return true;
  } catch (const Unsupported&) {
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace foveal::pipeline
