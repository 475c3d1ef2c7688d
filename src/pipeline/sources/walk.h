#pragma once

#include <filesystem>
#include <set>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace foveal::pipeline {

/// Lets a walk down from `root` enter each folder once, however links lead to it.
class VisitedFolders {
 public:
  explicit VisitedFolders(const std::filesystem::path& root);

  /// False for a folder that the walk has entered, or will enter under its own name.
  bool enter(const std::filesystem::path& folder);

 private:
  std::filesystem::path root_;
  std::set<std::filesystem::path> entered_;
};

inline bool is_pattern(std::string_view text) {
  return text.find_first_of("*?[") != std::string_view::npos;
}

/// The paths that match, sorted. "**" stands for any number of folders, and gives each file once.
/// A relative pattern starts at `base`, which is no pattern itself.
std::vector<std::string> matches(const std::filesystem::path& base, std::string_view pattern,
                                 const std::stop_token& stop);

}  // namespace foveal::pipeline
