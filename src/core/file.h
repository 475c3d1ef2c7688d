#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "core/error.h"

namespace foveal {

/// A whole file. Throws IoError, or InvalidInput if it is longer than `limit`; both name the file.
std::string read_file(const std::filesystem::path& path, std::size_t limit);

/// A file that appears under its name, whole, at commit(), and leaves nothing behind otherwise.
class AtomicFile {
 public:
  /// An `unnamed` file leaves nothing even if the process is killed, where the file system has such
  /// files. One with a temporary name is quicker to commit.
  explicit AtomicFile(std::filesystem::path path, bool unnamed = true);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  /// `durable` waits until the bytes are on the disk, so that they also survive a power cut.
  void commit(bool durable = true);

 private:
  /// Calls `create` with one temporary name after another, until one is free.
  template <class Create>
  void name_temporary(const Create& create);

  std::filesystem::path path_;
  std::filesystem::path temporary_;
  int descriptor_ = -1;
};

void write_file(const std::filesystem::path& path, std::string_view bytes, bool durable = true);

inline std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

}  // namespace foveal
