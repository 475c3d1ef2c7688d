#pragma once

#include <filesystem>
#include <string>

#include "formats/json.h"

namespace foveal {

/// The files that transformers and timm save with a model, from its folder or the one above, or
/// from its repository if `name` is on the hub. `path` is the model's local file. The result has:
///
/// - "config": config.json;
/// - "processor": the image processor's settings, or as a string why they cannot be read;
/// - "processor_file": the name of the file that holds them;
/// - "are_distant": true if they lie above a folder that need not be an export's.
///
/// Nothing here says that they describe this model.
Json find_model_configs(const std::string& name, const std::filesystem::path& path);

/// What an engine file keeps of them: only keys that describe a model, since anything may be in a
/// file called config.json. Empty if there are none.
std::string configs_to_store(const Json& configs);

}  // namespace foveal
