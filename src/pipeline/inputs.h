#pragma once

#include <cstddef>
#include <functional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace foveal::pipeline {

/// Stands for the standard input, as an argument and as a source.
constexpr std::string_view kStandardInput = "-";

/// One file to read.
struct Input {
  std::string path;
  /// As SourceFrame::name.
  std::string name;
  /// Found in a folder or by a pattern, without a name that promises a picture or a video: it is
  /// skipped unless its content is one.
  bool optional = false;
  /// Skipped unread: hidden, or not a regular file.
  bool stray = false;
  /// Why a folder, pattern or list gave nothing.
  std::string error;
  /// From walking a folder or matching a pattern, and not named itself.
  bool found = false;
};

/// Calls `visit` for each file that `arguments` stand for, in order, until a stop. A folder's files
/// come sorted by name, with those of its subfolders.
void list_inputs(const std::vector<std::string>& arguments, const std::stop_token& stop,
                 const std::function<void(Input)>& visit);

/// Whether the name's ending is that of a picture format.
bool is_named_as_picture(std::string_view path);

}  // namespace foveal::pipeline
