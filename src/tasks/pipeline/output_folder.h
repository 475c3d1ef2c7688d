#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "core/descriptor.h"

namespace foveal::pipeline {

/// A file that grows by whole records. If a write fails, what it began is taken back.
class AppendFile {
 public:
  explicit AppendFile(std::filesystem::path path);

  void append(std::string_view bytes);
  void truncate(std::size_t size);
  void sync();

 private:
  std::filesystem::path path_;
  Descriptor file_;
  std::size_t size_ = 0;
};

/// The folder for one run's files, locked against other runs. It keeps a record, in .foveal-files,
/// of the input that each file came from, and replaces a file only with a result of the same input.
class OutputFolder {
 public:
  /// Creates the folder, and removes what a killed run left half written.
  explicit OutputFolder(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }

  /// Writes a result of `source` atomically as `stem + suffix`, or if that is another's file, with
  /// a tag between the two. Returns the name that it took.
  std::string write(const std::string& source, std::string_view stem, std::string_view suffix,
                    std::string_view bytes);

  /// Like write(), for a finished file at scratch_path().
  std::string adopt(const std::string& source, std::string_view stem, std::string_view suffix);
  std::filesystem::path scratch_path() const;

  /// Removes what earlier runs wrote for `source`.
  void remove_results(const std::string& source);

  /// Whether `file` is one of the results. From any thread.
  bool holds(const std::string& file);

 private:
  void load_record();
  std::string claim(const std::string& source, std::string_view stem, std::string_view suffix,
                    std::size_t size);
  const std::string& real_folder_of(const std::filesystem::path& file);
  std::uint64_t owner_of(const std::string& source);

  std::filesystem::path path_;
  /// With links resolved, and a slash at the end.
  std::string real_path_;
  Descriptor lock_;
  std::optional<AppendFile> record_;

  std::mutex mutex_;
  /// By the hash of the file's name, which keeps a long run small.
  std::unordered_map<std::size_t, std::uint64_t> owners_;
  std::unordered_multimap<std::uint64_t, std::string> earlier_;
  /// The last folder asked about, as given and as resolved.
  std::pair<std::string, std::string> last_folder_;
  std::filesystem::path last_created_;
};

}  // namespace foveal::pipeline
