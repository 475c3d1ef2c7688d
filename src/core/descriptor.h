#pragma once

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <stop_token>
#include <string_view>
#include <utility>

namespace foveal {

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_;
};

/// False, with errno set, if a write fails.
inline bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

/// Whether a read would return at once, after waiting for that up to `milliseconds`.
inline bool is_readable(int descriptor, int milliseconds) {
  pollfd request{descriptor, POLLIN, 0};
  const int count = ::poll(&request, 1, milliseconds);
  return count > 0 || (count < 0 && errno != EINTR);
}

/// Like read(), but a stop ends the wait for a silent pipe and counts as its end.
inline ssize_t read_until_stopped(int descriptor, char* out, std::size_t size,
                                  const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    if (!is_readable(descriptor, 50)) continue;
    const ssize_t count = ::read(descriptor, out, size);
    if (count >= 0 || (errno != EINTR && errno != EAGAIN)) return count;
  }
  return 0;
}

}  // namespace foveal
