#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"

namespace foveal {

/// Class names as their source gives them. choose_labels() matches them to a model's classes.
struct Labels {
  std::vector<std::string> names;
  /// The source states each name's id, which is its index. An id that it leaves out has no name.
  bool has_ids = false;
  /// The first name is "0" or a word such as "name", which may be a column's title or a class.
  bool may_have_title = false;

  /// Throws InvalidInput if `id` is not a class id, or has a name already.
  void set(std::string_view id, std::string name);
};

/// Any of the forms in docs/detection.md. Throws InvalidInput, naming the line, if there are no
/// names or they could be read in two ways.
Labels parse_labels(std::string_view text);
/// Errors name the file.
Labels read_label_file(const std::filesystem::path& path);

/// From a list of names, a list of {name} or {id, name} as in COCO's categories, or a table of
/// names by id or of ids by name.
Labels labels_in(const Json& value);
/// The forms that are not JSON or YAML: a name a line, names on one line, or a CSV table.
Labels parse_label_lines(std::string_view text);

/// 0 or more, also as a data frame or NumPy writes it: "2", "2.0" or "2.0e+00".
bool is_whole_number(std::string_view text);

}  // namespace foveal
