#include "pipeline/results/searched_folders.h"

#include "pipeline/results/origin.h"

namespace foveal::results {

void SearchedFolders::add(const pipeline::Input& input) {
  const std::string& path = input.path;
  const std::pair folder(path.substr(0, path.rfind('/') + 1), input.found);
  if (std::exchange(last_, folder) == folder) return;
  folders_.insert(real_folder(folder.first));
  // An input's name is its path from where the walk began.
  if (input.found) trees_.insert(real_folder(path.substr(0, path.size() - input.name.size())));
}

bool SearchedFolders::includes(const std::filesystem::path& file) const {
  if (folders_.contains(file.parent_path() / "")) return true;
  for (std::filesystem::path above = file; above.has_relative_path();) {
    above = above.parent_path();
    if (trees_.contains(above / "")) return true;
  }
  return false;
}

}  // namespace foveal::results
