#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "pipeline/results/origin.h"

namespace foveal::results {

/// The record of an output folder.
constexpr std::string_view kRecordName = ".foveal-files";
constexpr std::string_view kRecordHeader{"foveal-files 2\0", 15};
/// The job of an entry of format 1, which does not say.
constexpr std::string_view kUnknownJob = "-";
constexpr std::uint64_t kTagMask = 0xFFFFFF;

/// What is known of a file that foveal wrote.
struct FileEntry {
  enum class Kind : char {
    result = 'r',
    /// It cannot be made again.
    piped = 'p',
    /// Only its size is known, so it may hold a user's correction.
    unverified = 'u',
    /// Moved aside, and never touched again.
    aside = 'a',
    /// Cancels the name's earlier entry.
    removed = 'x',
  };

  Kind kind = Kind::result;
  std::string job{kUnknownJob};
  /// The file's digest, or its size if it is unverified.
  std::uint64_t content = 0;
  /// The digest of the settings that it was made with.
  std::uint64_t settings = 0;
  /// What its input's results get after their stem where the plain name is taken.
  std::uint64_t tag = 0;
  Origin origin;
  /// Whether this run has come upon its input. It is not stored.
  bool claimed = false;

  /// The file's digest, if it is still the file that this entry describes.
  std::optional<std::uint64_t> verify(const std::filesystem::path& file) const;
};

/// By the file's path from the record's folder.
using FileEntries = std::unordered_map<std::string, FileEntry>;

std::string encode_entry(std::string_view name, const FileEntry& entry);

/// Reads either format. Empty if there is no record.
FileEntries read_record(const std::filesystem::path& path);

/// Whether a path from a folder names something in it.
bool stays_inside(const std::filesystem::path& name);

}  // namespace foveal::results
