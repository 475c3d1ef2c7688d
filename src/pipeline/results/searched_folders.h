#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <unordered_set>
#include <utility>

#include "pipeline/inputs.h"

namespace foveal::results {

/// The folders that a run took inputs from. An earlier input that is missing from one of them was
/// deleted or renamed. One that is missing elsewhere may be on a drive that is not mounted.
class SearchedFolders {
 public:
  /// For an input that exists.
  void add(const pipeline::Input& input);
  /// Whether a file, given by its real path, lies in one of them or below one that was walked.
  bool includes(const std::filesystem::path& file) const;

 private:
  /// As real_folder() gives them.
  std::unordered_set<std::string> folders_;
  std::unordered_set<std::string> trees_;
  /// The last input's folder as given, with whether a walk found it.
  std::optional<std::pair<std::string, bool>> last_;
};

}  // namespace foveal::results
