#pragma once

#include <filesystem>
#include <string>

namespace foveal {

/// Downloads "hf:owner/repo[@revision]/file.onnx" and its external data into the Hugging Face
/// cache, unless they are there, and returns the file's path. Errors name the model.
std::filesystem::path fetch_from_hub(const std::string& name);

}  // namespace foveal
