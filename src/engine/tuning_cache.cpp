#include "engine/tuning_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <thread>
#include <vector>

#include "core/environment.h"
#include "core/error.h"
#include "core/file.h"
#include "core/hash.h"
#include "core/log.h"
#include "core/shape.h"
#include "foveal/unstable/syntax.h"

namespace foveal {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::size_t kHashDigits = 32;
constexpr std::size_t kEntryBytes = std::size_t{256} << 20;
constexpr std::int64_t kDiskBlock = 4096;
/// A builder that has been stopped must not hold the others up for ever.
constexpr auto kLongestWait = 10min;

/// It covers the key too, so that an entry under another's name is not taken for it.
std::string checksum(const std::string& key, std::string_view value) {
  return content_hash(key + content_hash(value));
}

/// Removes the entries that were used longest ago until the rest fit, and what killed writers left.
/// Files that are not foveal's are neither counted nor touched.
void trim(const fs::path& root, std::size_t limit) {
  struct CacheEntry {
    fs::file_time_type used;
    std::size_t bytes;
    fs::path path;
  };
  std::vector<CacheEntry> entries;
  std::size_t total = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator it(root, error), end; !error && it != end;
       it.increment(error)) {
    std::error_code gone;
    const std::string name = it->path().filename();
    const auto used = it->last_write_time(gone);
    const auto size = static_cast<std::int64_t>(it->file_size(gone));
    if (gone) continue;
    if (name.starts_with(".foveal-") && used < fs::file_time_type::clock::now() - 1h) {
      fs::remove(it->path(), gone);
    } else if (name.size() == kHashDigits &&
               name.find_first_not_of("0123456789abcdef") == name.npos) {
      total += entries.emplace_back(CacheEntry{used, std::size_t(round_up(size, kDiskBlock)), *it})
                   .bytes;
    }
  }
  std::ranges::sort(entries, {}, &CacheEntry::used);
  for (const CacheEntry& entry : entries) {
    if (total <= limit) break;
    fs::remove(entry.path, error);
    total -= entry.bytes;
  }
}

std::size_t size_limit() {
  constexpr const char* kVariable = "FOVEAL_CACHE_SIZE";
  return with_context(kVariable, [] { return parse_bytes(environment(kVariable).value_or("1G")); });
}

}  // namespace

fs::path default_cache_dir() {
  if (const auto folder = environment("FOVEAL_CACHE_DIR")) return *folder;
  if (const auto folder = environment("XDG_CACHE_HOME")) return fs::path(*folder) / "foveal";
  if (const auto folder = environment("HOME")) return fs::path(*folder) / ".cache/foveal";
  return {};
}

TuningCache::TuningCache(const fs::path& cache_dir, const std::string& fingerprint, Tuning loaded)
    : limit_(size_limit()), entries_(std::move(loaded)), unchecked_(limit_) {
  if (!cache_dir.empty() && !fingerprint.empty()) {
    folder_ = cache_dir / "tuning" / content_hash(fingerprint).substr(0, 16);
  }
}

fs::path TuningCache::path_of(const std::string& key) const { return folder_ / content_hash(key); }

std::optional<std::string> TuningCache::find(const std::string& key) {
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = entries_.find(key); found != entries_.end()) return found->second;
  }
  const fs::path path = path_of(key);
  if (folder_.empty() || !is_file(path)) return std::nullopt;
  std::string value;
  try {
    const std::string bytes = read_file(path, kEntryBytes);
    value = bytes.substr(std::min(kHashDigits, bytes.size()));
    if (!bytes.starts_with(checksum(key, value))) fail("{}: wrong checksum", path.string());
  } catch (const Error& error) {
    log(LogLevel::debug, "rebuilding a cache entry: {}", error.what());
    return std::nullopt;
  }
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  const std::scoped_lock lock(mutex_);
  return entries_[key] = std::move(value);
}

void TuningCache::put(const std::string& key, const std::string& value) {
  const std::scoped_lock lock(mutex_);
  entries_[key] = value;
  if (folder_.empty()) return;
  try {
    std::error_code ignored;
    fs::create_directories(folder_, ignored);
    // Not durable: the checksum finds what a power cut leaves.
    write_file(path_of(key), checksum(key, value) + value, false);
  } catch (const IoError& error) {
    if (!std::exchange(warned_, true)) {
      log(LogLevel::warning, "going on without the cache: {}", error.what());
    }
  }
  // Trimming leaves room for all that is written before the next check.
  const std::size_t slack = limit_ / 16;
  unchecked_ += value.size() + kDiskBlock;
  if (unchecked_ > slack) {
    trim(folder_.parent_path(), limit_ - slack);
    unchecked_ = 0;
  }
}

Tuning TuningCache::entries() const {
  const std::scoped_lock lock(mutex_);
  return entries_;
}

std::shared_ptr<void> TuningCache::lock_build(const std::string& key) const {
  // A lock file cannot be removed safely, so keys share a bounded set of them.
  return lock_file(content_hash(key).substr(0, 2), "another build of the same model");
}

std::shared_ptr<void> TuningCache::take_turn_to_time() {
  return lock_file("timing", "another build to finish timing its kernels");
}

std::shared_ptr<void> TuningCache::lock_file(const std::string& name,
                                             std::string_view holder) const {
  if (folder_.empty()) return nullptr;
  std::error_code ignored;
  fs::create_directories(folder_, ignored);
  const fs::path path = folder_ / (name + ".lock");
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) return nullptr;
  std::shared_ptr<void> held(nullptr, [descriptor](void*) {
    // A child that was forked meanwhile shares the descriptor, and would keep the lock.
    ::flock(descriptor, LOCK_UN);
    ::close(descriptor);
  });
  const auto busy = [&] {
    return ::flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  };
  if (busy()) {
    log(LogLevel::info, "waiting for {}", holder);
    const auto deadline = std::chrono::steady_clock::now() + kLongestWait;
    while (busy() && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(50ms);
  }
  return held;
}

}  // namespace foveal
