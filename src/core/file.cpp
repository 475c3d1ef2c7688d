#include "core/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <fstream>
#include <system_error>
#include <utility>

#include "core/descriptor.h"
#include "core/error.h"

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
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) fail_io(path, "open");
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) fail_io(path, "read");

  // Pipes have no size, so the end is where reading stops.
  std::string bytes;
  auto expected = static_cast<std::size_t>(status.st_size);
  for (std::size_t size = 0;;) {
    if (std::max(size, expected) > limit) {
      fail("{}: the file is past the limit of {} bytes", path.string(), limit);
    }
    if (size == bytes.size()) bytes.resize(size == 0 ? expected + 4096 : size * 2);
    const ssize_t count = ::read(file.get(), bytes.data() + size, bytes.size() - size);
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
  if (!write_all(descriptor_, bytes)) fail_io(path_, "write");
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

void move_file(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) fail_io(to, "replace");
}

void copy_whole(const std::filesystem::path& from, const std::filesystem::path& to) {
  std::ifstream original(from, std::ios::binary);
  AtomicFile copy(to);
  for (std::string piece(1 << 20, '\0'); original;) {
    original.read(piece.data(), std::ssize(piece));
    copy.write({piece.data(), static_cast<std::size_t>(original.gcount())});
  }
  if (!original.eof()) fail_io(from, "read");
  copy.commit();
}

void remove_file(const std::filesystem::path& path) {
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) fail_io(path, "remove");
}

void create_folder(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) fail<IoError>("{}: cannot create the folder: {}", path.string(), error.message());
}

bool is_taken(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

bool is_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b) {
  std::error_code ignored;
  return std::filesystem::equivalent(a, b, ignored);
}

std::size_t size_of_file(const std::filesystem::path& path) {
  std::error_code missing;
  const std::size_t size = std::filesystem::file_size(path, missing);
  return missing ? 0 : size;
}

std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  return paths;
}

std::string earlier_name(const std::filesystem::path& folder, const std::string& name) {
  std::string earlier = name + ".earlier";
  for (int number = 2; is_taken(folder / earlier); ++number) {
    earlier = fmt::format("{}.earlier-{}", name, number);
  }
  return earlier;
}

}  // namespace foveal
