#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "pipeline/results/file_record.h"

namespace foveal::results {

/// Recognizes the results of earlier runs, in any output folder, among the files that a walk finds.
class OtherRuns {
 public:
  /// `arguments` are this run's inputs. `own_folder` is its output folder, if it has one.
  OtherRuns(std::vector<std::string> arguments, const std::filesystem::path& own_folder);

  /// Whether `file` is a result rather than an input. An argument that points into an output folder
  /// asks for its pictures, except those that lie among their originals.
  bool wrote(const std::filesystem::path& file);

 private:
  struct Folder {
    std::string real_path;
    FileEntries entries;
    bool asked_for = false;
  };

  /// Null if it is not an output folder.
  const Folder* folder_at(const std::string& real_path);

  std::vector<std::string> arguments_;
  std::string own_folder_;
  std::unordered_map<std::string, Folder> folders_;
  /// The last file's folder as given and as real_folder(), and the output folders that it lies in.
  std::string given_;
  std::string real_;
  std::vector<const Folder*> around_;
};

}  // namespace foveal::results
