#include "tasks/pipeline/output_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <charconv>
#include <set>
#include <sstream>

#include "core/error.h"
#include "core/file.h"
#include "core/hash.h"
#include "core/limits.h"

namespace foveal::pipeline {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRecord = ".foveal-files";
/// File systems allow 255 bytes, and a tag and a suffix have to fit too.
constexpr std::size_t kLongestStem = 200;

std::size_t key_of(std::string_view name) { return std::hash<std::string_view>()(name); }

std::string record_of(std::uint64_t owner, std::size_t size, std::string_view name) {
  return fmt::format("{} {} {}{}", owner, size, name, '\0');
}

bool stays_inside(const fs::path& name) {
  return name.is_relative() && std::find(name.begin(), name.end(), "..") == name.end();
}

void create_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) fail<IoError>("{}: cannot create the folder: {}", path.string(), error.message());
}

void remove_temporaries(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    std::error_code ignored;
    if (name.starts_with(".foveal-") && name.ends_with(".tmp")) fs::remove(entry->path(), ignored);
  }
}

std::string_view shortened(std::string_view stem) {
  std::size_t end = stem.rfind('/') + 1 + kLongestStem;
  if (end >= stem.size()) return stem;
  for (int back = 0; back < 3 && (stem[end] & 0xC0) == 0x80; ++back) --end;
  return stem.substr(0, end);
}

}  // namespace

AppendFile::AppendFile(fs::path path)
    : path_(std::move(path)),
      file_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0666)) {
  const off_t size = file_ ? ::lseek(file_.get(), 0, SEEK_END) : -1;
  if (size < 0) fail_io(path_, "create");
  size_ = size;
}

void AppendFile::append(std::string_view bytes) {
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t count = ::write(file_.get(), rest.data(), rest.size());
    if (count > 0) rest.remove_prefix(count);
    if (count >= 0 || errno == EINTR) continue;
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

OutputFolder::OutputFolder(fs::path path) : path_(std::move(path)) {
  create_folder(path_);
  real_path_ = real_folder_of(path_ / kRecord);
  lock_ = Descriptor(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock_) fail_io(path_, "open");
  // Other errors mean that the file system has no locks, which is no reason to refuse it.
  if (::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail<IoError>("{}: another run is writing to this folder", path_.string());
  }
  remove_temporaries(path_);
  if (fs::exists(path_ / kRecord)) load_record();
}

void OutputFolder::load_record() {
  std::istringstream records(read_file(path_ / kRecord, limits::kTextFileBytes));
  std::string kept;
  std::set<fs::path> folders;
  std::uint64_t owner = 0;
  std::size_t size = 0;
  for (std::string name;
       records >> owner >> size && std::getline(records.ignore(), name, '\0') && !records.eof();) {
    if (!stays_inside(name)) continue;
    const fs::path file = path_ / name;
    if (folders.insert(file.parent_path()).second) remove_temporaries(file.parent_path());
    // A file of another size has been edited or replaced, and is the user's now.
    std::error_code missing;
    if (fs::file_size(file, missing) != size || !owners_.emplace(key_of(name), owner).second) {
      continue;
    }
    kept += record_of(owner, size, name);
    earlier_.emplace(owner, name);
  }
  write_file(path_ / kRecord, kept);
}

const std::string& OutputFolder::real_folder_of(const fs::path& file) {
  const fs::path folder = file.has_parent_path() ? file.parent_path() : ".";
  if (folder.native() != last_folder_.first) {
    std::error_code ignored;
    last_folder_ = {folder, fs::weakly_canonical(fs::absolute(folder), ignored) / ""};
  }
  return last_folder_.second;
}

std::uint64_t OutputFolder::owner_of(const std::string& source) {
  const std::string hash =
      content_hash(real_folder_of(source) + fs::path(source).filename().string());
  std::uint64_t owner = 0;
  std::from_chars(hash.data(), hash.data() + 16, owner, 16);
  return owner;
}

std::string OutputFolder::claim(const std::string& source, std::string_view stem,
                                std::string_view suffix, std::size_t size) {
  const std::scoped_lock lock(mutex_);
  const std::uint64_t owner = owner_of(source);
  const auto is_free = [&](const std::string& name) {
    if (const auto known = owners_.find(key_of(name)); known != owners_.end()) {
      return known->second == owner;
    }
    std::error_code ignored;
    return !fs::exists(fs::symlink_status(path_ / name, ignored));
  };
  stem = shortened(stem);
  std::string name = fmt::format("{}{}", stem, suffix);
  for (std::uint64_t tag = owner; !is_free(name); ++tag) {
    name = fmt::format("{}-{:06x}{}", stem, tag & 0xFFFFFF, suffix);
  }
  if (!stays_inside(name)) fail("the name {} leads outside {}", name, path_.string());

  // The record comes first, so that a kill cannot leave a result that passes for the user's file.
  if (!record_) record_.emplace(path_ / kRecord);
  record_->append(record_of(owner, size, name));
  owners_[key_of(name)] = owner;
  if (fs::path folder = (path_ / name).parent_path(); folder != last_created_) {
    create_folder(folder);
    last_created_ = std::move(folder);
  }
  return name;
}

std::string OutputFolder::write(const std::string& source, std::string_view stem,
                                std::string_view suffix, std::string_view bytes) {
  std::string name = claim(source, stem, suffix, bytes.size());
  write_file(path_ / name, bytes, false);
  return name;
}

fs::path OutputFolder::scratch_path() const {
  return path_ / fmt::format(".foveal-{}-scratch.tmp", ::getpid());
}

std::string OutputFolder::adopt(const std::string& source, std::string_view stem,
                                std::string_view suffix) {
  std::string name = claim(source, stem, suffix, fs::file_size(scratch_path()));
  if (::rename(scratch_path().c_str(), (path_ / name).c_str()) != 0) {
    fail_io(path_ / name, "replace");
  }
  return name;
}

void OutputFolder::remove_results(const std::string& source) {
  const std::scoped_lock lock(mutex_);
  if (earlier_.empty()) return;
  const auto [first, last] = earlier_.equal_range(owner_of(source));
  for (auto entry = first; entry != last; ++entry) {
    const fs::path file = path_ / entry->second;
    if (::unlink(file.c_str()) != 0 && errno != ENOENT) fail_io(file, "remove");
  }
  earlier_.erase(first, last);
}

bool OutputFolder::holds(const std::string& file) {
  const std::scoped_lock lock(mutex_);
  if (owners_.empty()) return false;
  const std::string& folder = real_folder_of(file);
  return folder.starts_with(real_path_) &&
         owners_.contains(
             key_of(folder.substr(real_path_.size()) + fs::path(file).filename().string()));
}

}  // namespace foveal::pipeline
