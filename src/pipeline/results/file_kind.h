#pragma once

#include <string_view>

namespace foveal::results {

/// Files that are named `folder`, an input's stem and `suffix`, such as "labels/" "a" ".txt".
struct FileKind {
  std::string_view folder;
  std::string_view suffix;

  bool includes(std::string_view name) const {
    return name.starts_with(folder) && name.ends_with(suffix);
  }
};

}  // namespace foveal::results
