#include "pipeline/results/folder_lock.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <string>
#include <utility>

#include "core/error.h"
#include "core/file.h"

namespace foveal::results {

namespace fs = std::filesystem;

FolderLock::FolderLock(fs::path path) : path_(std::move(path)) {
  for (fs::path folder = path_; folder.has_relative_path() && !is_taken(folder);
       folder = folder.parent_path()) {
    created_.push_back(folder);
  }
  create_folder(path_);
  lock_ = Descriptor(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock_) fail_io(path_, "open");
  // Other errors mean that the file system has no locks, which is no reason to refuse it.
  if (::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail<IoError>("{}: another run is writing to this folder", path_.string());
  }
}

fs::path FolderLock::scratch(std::string_view purpose) {
  fs::path file = path_ / fmt::format(".foveal-{}-{}.tmp", ::getpid(), purpose);
  if (std::ranges::find(scratch_, file) == scratch_.end()) scratch_.push_back(file);
  return file;
}

void FolderLock::release() {
  for (const fs::path& file : std::exchange(scratch_, {})) ::unlink(file.c_str());
  for (const fs::path& folder : std::exchange(created_, {})) ::rmdir(folder.c_str());
  lock_ = Descriptor();
}

void remove_temporaries(const fs::path& folder) {
  for (const fs::path& path : list_folder(folder)) {
    const std::string name = path.filename();
    if (name.starts_with(".foveal-") && name.ends_with(".tmp")) ::unlink(path.c_str());
  }
}

}  // namespace foveal::results
