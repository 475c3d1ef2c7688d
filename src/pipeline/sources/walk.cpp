#include "pipeline/sources/walk.h"

#include <fnmatch.h>

#include <algorithm>
#include <utility>

namespace foveal::pipeline {
namespace {

namespace fs = std::filesystem;

fs::path real_path(const fs::path& folder) {
  std::error_code ignored;
  return fs::canonical(folder.empty() ? "." : folder, ignored);
}

/// Sorted. As in a shell, only a dot matches a hidden name's dot.
std::vector<fs::path> children(const fs::path& folder, const std::string& pattern,
                               bool folders_only) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, error), end;
       !error && entry != end; entry.increment(error)) {
    std::error_code ignored;
    const fs::path name = entry->path().filename();
    if (::fnmatch(pattern.c_str(), name.c_str(), FNM_PERIOD) == 0 &&
        (!folders_only || entry->is_directory(ignored))) {
      paths.push_back(folder / name);
    }
  }
  std::ranges::sort(paths);
  return paths;
}

void add_tree(const fs::path& folder, VisitedFolders& visited, const std::stop_token& stop,
              std::vector<fs::path>& folders) {
  if (stop.stop_requested() || !visited.enter(folder)) return;
  folders.push_back(folder);
  for (const fs::path& child : children(folder, "*", true)) add_tree(child, visited, stop, folders);
}

/// Keeps the shortest name of each folder.
void drop_aliases(std::vector<fs::path>& folders) {
  std::ranges::stable_sort(
      folders, {}, [](const fs::path& path) { return std::ranges::count(path.native(), '/'); });
  std::set<fs::path> seen;
  std::erase_if(folders,
                [&](const fs::path& path) { return !seen.insert(real_path(path)).second; });
}

}  // namespace

VisitedFolders::VisitedFolders(const fs::path& root) : root_(real_path(root)) {}

bool VisitedFolders::enter(const fs::path& folder) {
  const fs::path real = real_path(folder);
  std::error_code ignored;
  if (!entered_.empty() && fs::is_symlink(folder, ignored)) {
    // ".." leads out of the tree, and the walk does not enter hidden folders.
    const auto is_out_of_reach = [](const fs::path& part) {
      return part.native().starts_with('.');
    };
    if (std::ranges::none_of(real.lexically_relative(root_), is_out_of_reach)) return false;
  }
  return real.empty() || entered_.insert(real).second;
}

std::vector<std::string> matches(const fs::path& base, std::string_view pattern,
                                 const std::stop_token& stop) {
  fs::path whole = pattern;
  if (whole.filename() == "**") whole /= "*";
  const std::vector<fs::path> parts(whole.begin(), whole.end());
  std::vector<fs::path> paths = {base};
  bool recursive = false;
  for (const fs::path& part : parts) {
    const bool last = &part == &parts.back();
    std::vector<fs::path> next;
    for (const fs::path& path : paths) {
      std::error_code ignored;
      if (stop.stop_requested()) return {};
      if (part == "**") {
        VisitedFolders visited(path);
        add_tree(path, visited, stop, next);
        recursive = true;
      } else if (is_pattern(part.native()) || part.native().find('\\') != std::string::npos) {
        std::ranges::move(children(path, part, !last), std::back_inserter(next));
      } else if (fs::exists(fs::symlink_status(path / part, ignored))) {
        next.push_back(path / part);
      }
    }
    if (recursive && !last) drop_aliases(next);
    paths = std::move(next);
  }
  std::vector<std::string> names(paths.begin(), paths.end());
  std::ranges::sort(names);
  return names;
}

}  // namespace foveal::pipeline
