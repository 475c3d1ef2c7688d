#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace foveal {

/// Downloads "hf:owner/repo[@revision]/file.onnx" and its external data into the Hugging Face
/// cache, unless they are there, and returns the file's path. Errors name the model.
std::filesystem::path fetch_from_hub(const std::string& name);

/// The same for a small file of that model's repository and commit, which may not exist. `model` is
/// what fetch_from_hub() gave, and `relative` starts in its folder. The cache also keeps the answer
/// that there is none.
std::optional<std::filesystem::path> fetch_beside(const std::string& name,
                                                  const std::filesystem::path& model,
                                                  const std::filesystem::path& relative);

}  // namespace foveal
