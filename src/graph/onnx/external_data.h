#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <set>
#include <string>

/// Weights that an ONNX model keeps in other files.
namespace foveal {

/// Moves them into the model, which was read from `path`, and returns whether there were any. A
/// file must really lie in the model's folder, or in its repository of the Hugging Face cache.
bool load_external_data(onnx::ModelProto& model, const std::filesystem::path& path);

std::set<std::string> external_locations(onnx::ModelProto& model);

}  // namespace foveal
