#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "graph/graph.h"

namespace foveal {

/// Reads an ONNX model. External data comes from `folder` only; an empty `folder` forbids it.
/// Declared intermediate shapes are dropped, and declared output shapes are hints. One error names
/// every operator that nothing can run. Errors do not name the file.
Graph import_onnx(std::string_view bytes, const std::filesystem::path& folder = {});

/// Writes a graph whose ONNX nodes share one opset, at the lowest IR version that serves.
std::string export_onnx(const Graph& graph);

}  // namespace foveal
