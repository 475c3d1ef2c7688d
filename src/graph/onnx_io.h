#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "graph/graph.h"

namespace foveal {

/// Reads an ONNX model. `path` is the file that held it; without one, external data is refused.
/// Declared intermediate shapes are dropped, and declared output shapes are hints. One error names
/// every operator that nothing can run. Errors do not name the file.
Graph import_onnx(std::string_view bytes, const std::filesystem::path& path = {});

/// The model that was read from `path`, with its external data inside it.
std::string inline_external_data(std::string bytes, const std::filesystem::path& path);

/// Could export_onnx() have written this?
bool was_exported_by_foveal(std::string_view bytes);

/// Writes a graph whose ONNX nodes share one opset, at the lowest IR version that serves.
std::string export_onnx(const Graph& graph);

/// ONNX's number for an element type, as in Cast's `to`.
std::int64_t onnx_type(DType dtype);
/// Nothing for a type that tensors cannot hold, such as a string or a 4-bit integer.
std::optional<DType> dtype_from_onnx(std::int64_t type);

}  // namespace foveal
