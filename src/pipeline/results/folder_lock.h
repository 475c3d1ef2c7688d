#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "core/descriptor.h"

namespace foveal::results {

/// The folder that a run works in, held against other runs. It is created if need be, and taken
/// away again if the run leaves it empty.
class FolderLock {
 public:
  explicit FolderLock(std::filesystem::path path);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { release(); }

  /// A path for a file that is still being made. release() or the next run removes what is left
  /// there.
  std::filesystem::path scratch(std::string_view purpose);
  /// Has release() remove the folder when it is empty, whoever created it.
  void remove_if_empty() { created_.insert(created_.begin(), path_); }
  /// Removes the scratch files, and lets another run in.
  void release();

 private:
  std::filesystem::path path_;
  /// Innermost first.
  std::vector<std::filesystem::path> created_;
  std::vector<std::filesystem::path> scratch_;
  Descriptor lock_;
};

/// Removes the scratch files that a killed run left in `folder`.
void remove_temporaries(const std::filesystem::path& folder);

}  // namespace foveal::results
