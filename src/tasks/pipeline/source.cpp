#include "tasks/pipeline/source.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <new>

#include "core/descriptor.h"
#include "core/error.h"
#include "core/file.h"
#include "core/limits.h"

namespace foveal::pipeline {
namespace {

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

/// Reads a pipe, which can be read only once: all of an image, or the start of a video.
template <class NextPiece>
void read_pieces(Source& source, const NextPiece& next_piece) {
  for (std::string piece; !(piece = next_piece()).empty();) {
    source.bytes += piece;
    check_length(source.bytes.size());
    source.type = media::file_type(source.bytes);
    if (source.bytes.size() >= media::kSignatureBytes && !media::is_image(source.type)) return;
  }
}

void read_path(Source& source, std::size_t most_bytes, const std::stop_token& stop) {
  const std::string& path = source.input.path;
  // Without O_NONBLOCK, opening a named pipe would wait for its writer beyond any stop.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) fail_io(path, "open");
  if (!S_ISREG(status.st_mode)) {
    read_pieces(source, [&] {
      std::string piece(1 << 16, '\0');
      const ssize_t count = read_until_stopped(file.get(), piece.data(), piece.size(), stop);
      if (count < 0) fail_io(path, "read");
      piece.resize(count);
      return piece;
    });
    if (source.type == media::FileType::video) fail("pipe a video to the standard input, as -");
    return;
  }
  const auto size = static_cast<std::size_t>(status.st_size);
  read_up_to(file, std::min(size, media::kSignatureBytes), source);
  source.type = media::file_type(source.bytes);
  if (!media::is_image(source.type)) return;
  check_length(size);
  source.postponed = size > most_bytes;
  if (!source.postponed) read_up_to(file, size, source);
}

}  // namespace

void Source::read(std::size_t most_bytes, const std::stop_token& stop) {
  if (input.stray || !input.error.empty()) return;
  try {
    bytes.clear();
    postponed = false;
    if (input.path == kStandardInput) {
      read_pieces(*this, [&] { return read_standard_input(stop); });
    } else {
      read_path(*this, most_bytes, stop);
    }
    input.stray = type == media::FileType::unknown && input.optional;
    if (input.stray || postponed || type == media::FileType::video) return;
    if (media::is_image(type)) digest = digest_of(bytes);
    header = media::read_header(bytes);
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
