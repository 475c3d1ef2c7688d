#include "core/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>
#include <utility>

#include "core/error.h"
#include "core/scope_exit.h"

namespace foveal {
namespace {

/// The way to give an unnamed file a name.
constexpr const char* kOpenFiles = "/proc/self/fd";
std::atomic<unsigned> temporaries = 0;

}  // namespace

void fail_io(const std::filesystem::path& path, std::string_view action) {
  const std::string reason = std::generic_category().message(errno);
  fail<IoError>("{}: cannot {}: {}", path.string(), action, reason);
}

std::string read_file(const std::filesystem::path& path, std::size_t limit) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail_io(path, "open");
  const ScopeExit close_it([descriptor] { ::close(descriptor); });
  struct stat status{};
  if (::fstat(descriptor, &status) != 0) fail_io(path, "read");

  // Pipes have no size, so the end is where reading stops.
  std::string bytes;
  auto expected = static_cast<std::size_t>(status.st_size);
  for (std::size_t size = 0;;) {
    if (std::max(size, expected) > limit) {
      fail("{}: the file is past the limit of {} bytes", path.string(), limit);
    }
    if (size == bytes.size()) bytes.resize(size == 0 ? expected + 4096 : size * 2);
    const ssize_t count = ::read(descriptor, bytes.data() + size, bytes.size() - size);
    if (count < 0 && errno != EINTR) fail_io(path, "read");
    if (count > 0) size += count;
    if (count == 0) {
      bytes.resize(size);
      return bytes;
    }
  }
}

template <class Create>
void AtomicFile::name_temporary(const Create& create) {
  while (true) {
    std::filesystem::path name =
        path_.parent_path() / fmt::format(".foveal-{}-{}.tmp", ::getpid(), temporaries++);
    if (create(name.c_str())) {
      temporary_ = std::move(name);
      return;
    }
    if (errno != EEXIST) fail_io(path_, "create");
  }
}

AtomicFile::AtomicFile(std::filesystem::path path, bool unnamed) : path_(std::move(path)) {
  if (unnamed && ::access(kOpenFiles, F_OK) == 0) {
    const std::filesystem::path folder = path_.has_parent_path() ? path_.parent_path() : ".";
    descriptor_ = ::open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
    if (descriptor_ >= 0) return;
  }
  name_temporary([this](const char* name) {
    descriptor_ = ::open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return descriptor_ >= 0;
  });
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail_io(path_, "write");
    if (count > 0) bytes.remove_prefix(count);
  }
}

void AtomicFile::commit(bool durable) {
  if (durable && ::fsync(descriptor_) != 0) fail_io(path_, "write");
  if (temporary_.empty()) {
    const std::string file = fmt::format("{}/{}", kOpenFiles, descriptor_);
    name_temporary([&](const char* name) {
      return ::linkat(AT_FDCWD, file.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    });
  }
  if (::close(std::exchange(descriptor_, -1)) != 0) fail_io(path_, "write");
  if (::rename(temporary_.c_str(), path_.c_str()) != 0) fail_io(path_, "replace");
  temporary_.clear();
}

void write_file(const std::filesystem::path& path, std::string_view bytes, bool durable) {
  AtomicFile file(path, durable);
  file.write(bytes);
  file.commit(durable);
}

}  // namespace foveal
