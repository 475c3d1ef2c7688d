#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "pipeline/results/origin.h"
#include "pipeline/results/run_settings.h"

namespace foveal::results {

/// A run that foveal 0.3 left. In place of an index it has a line of text for each setting.
class Format1Run {
 public:
  /// Nothing if the file is missing, or is not of that format.
  static std::optional<Format1Run> read(const std::filesystem::path& file);

  const std::string& working_folder() const { return working_folder_; }

  /// The first of its settings that differs, as a message. With `results_only`, the first of those
  /// that change results.
  std::optional<std::string> difference(const RunSettings& settings, bool results_only) const;

  /// The index records of its lines. An input counts as unchanged if it is older than they are.
  /// Empty if the run may have differed from this one in something that it did not note.
  std::string index_of(const std::filesystem::path& lines, bool complete,
                       const RunSettings& settings, Locator& locator) const;

 private:
  bool is_comparable(const RunSettings& settings) const;

  std::vector<std::string> lines_;
  std::string working_folder_;
};

}  // namespace foveal::results
