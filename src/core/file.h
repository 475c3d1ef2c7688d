#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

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

// The errors of these four are IoError, and name the file.

/// Atomic. Replaces `to`.
void move_file(const std::filesystem::path& from, const std::filesystem::path& to);
/// `to` appears whole or not at all.
void copy_whole(const std::filesystem::path& from, const std::filesystem::path& to);
/// A file that is already gone is no error.
void remove_file(const std::filesystem::path& path);
/// With its parents.
void create_folder(const std::filesystem::path& path);

// These take a failure for a no.

/// Whether anything has this name, even a link that leads nowhere.
bool is_taken(const std::filesystem::path& path);

/// A regular file, or a link to one.
bool is_file(const std::filesystem::path& path);
bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b);
/// 0 if it is missing.
std::size_t size_of_file(const std::filesystem::path& path);
/// In no order. None if the folder cannot be read.
std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder);

/// `name` with ".earlier" after it, and a number too if that is taken in `folder`.
std::string earlier_name(const std::filesystem::path& folder, const std::string& name);

inline std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

}  // namespace foveal
