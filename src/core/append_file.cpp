#include "core/append_file.h"

#include <fcntl.h>

#include "core/file.h"

namespace foveal {

AppendFile::AppendFile(std::filesystem::path path)
    : path_(std::move(path)),
      file_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0666)) {
  const off_t size = file_ ? ::lseek(file_.get(), 0, SEEK_END) : -1;
  if (size < 0) fail_io(path_, "create");
  size_ = size;
}

void AppendFile::append(std::string_view bytes) {
  if (!write_all(file_.get(), bytes)) {
    const int cause = errno;
    truncate(size_);
    errno = cause;
    fail_io(path_, "write");
  }
  size_ += bytes.size();
}

void AppendFile::truncate(std::size_t size) {
  if (::ftruncate(file_.get(), static_cast<off_t>(size)) != 0) fail_io(path_, "write");
  size_ = size;
}

void AppendFile::sync() {
  if (::fsync(file_.get()) != 0) fail_io(path_, "write");
}

}  // namespace foveal
