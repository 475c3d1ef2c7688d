#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace foveal {

/// Class names by id. They may stand one to a line, with or without their ids; on one line between
/// commas, semicolons or tabs; in a JSON or Python list or table; or under `names:` in YAML. Throws
/// InvalidInput, naming the line, if there are none or ids are missing.
std::vector<std::string> parse_labels(std::string_view text);
/// Errors name the file.
std::vector<std::string> read_labels(const std::filesystem::path& path);

/// Ultralytics' `names`. Empty if there are none.
std::vector<std::string> metadata_labels(const std::map<std::string, std::string>& metadata);

/// The `id2label` of a config.json beside the model or, as on the Hugging Face hub, beside its
/// onnx/ folder. Empty if there is none.
std::vector<std::string> config_labels(const std::filesystem::path& model);

}  // namespace foveal
