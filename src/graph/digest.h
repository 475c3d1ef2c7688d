#pragma once

#include <string>

#include "graph/graph.h"

namespace foveal {

/// A content_hash() of a graph's nodes, weights and metadata. It is the same wherever the weights
/// were stored: in the ONNX file, beside it, or in an engine file.
std::string digest_of(const Graph& graph);

/// Text that two attributes share only if they are equal. A tensor or a graph stands as its hash.
std::string attribute_digest(const Attribute& attribute);

}  // namespace foveal
