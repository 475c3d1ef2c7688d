#include "pipeline/results/other_runs.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <utility>
#include "core/file.h"

namespace foveal::results {
namespace {

namespace fs = std::filesystem;

bool original_is_inside(std::string_view name, const FileEntry& entry) {
  if (!entry.origin.path.empty()) return stays_inside(entry.origin.path);
  // Format 1 does not name the original, but a picture beside it has a tag.
  return entry.kind == FileEntry::Kind::aside ||
         name.find(fmt::format("-{:06x}.", entry.tag)) != std::string_view::npos;
}

}  // namespace

OtherRuns::OtherRuns(std::vector<std::string> arguments, const fs::path& own_folder)
    : arguments_(std::move(arguments)),
      own_folder_(own_folder.empty() ? "" : real_folder(own_folder)) {}

const OtherRuns::Folder* OtherRuns::folder_at(const std::string& real_path) {
  if (const auto known = folders_.find(real_path); known != folders_.end()) return &known->second;
  const fs::path record = fs::path(real_path) / kRecordName;
  if (real_path == own_folder_ || !is_file(record) || ::access(record.c_str(), R_OK) != 0) {
    return nullptr;
  }
  const bool asked_for = std::ranges::any_of(arguments_, [&](const std::string& argument) {
    return real_folder(argument).starts_with(real_path);
  });
  return &(folders_[real_path] = {real_path, read_record(record), asked_for});
}

bool OtherRuns::wrote(const fs::path& file) {
  if (const fs::path folder = file.parent_path(); real_.empty() || folder.native() != given_) {
    given_ = folder;
    real_ = real_folder(folder);
    around_.clear();
    for (std::size_t slash = 0; slash != std::string::npos; slash = real_.find('/', slash + 1)) {
      if (const Folder* found = folder_at(real_.substr(0, slash + 1))) around_.push_back(found);
    }
  }
  return std::ranges::any_of(around_, [&](const Folder* folder) {
    const auto found =
        folder->entries.find(real_.substr(folder->real_path.size()) + file.filename().native());
    return found != folder->entries.end() &&
           (!folder->asked_for || original_is_inside(found->first, found->second)) &&
           found->second.verify(file);
  });
}

}  // namespace foveal::results
