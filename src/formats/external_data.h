#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <set>
#include <string>
#include <string_view>

/// Weights that an ONNX model keeps in other files.
namespace foveal {

/// Moves them into the model, which was read from `path`, and returns whether there were any. A
/// file must really lie in the model's folder, or in its repository of the Hugging Face cache.
bool load_external_data(onnx::ModelProto& model, const std::filesystem::path& path);

/// The files that a model keeps weights in, as it spells them. None if `bytes` are no model.
std::set<std::string> external_files(std::string_view bytes);

}  // namespace foveal
