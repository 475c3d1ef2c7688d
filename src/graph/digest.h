#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "graph/graph.h"

namespace foveal {

/// A content_hash() of a graph's nodes, weights and metadata. It is the same wherever the weights
/// were stored: in the ONNX file, beside it, or in an engine file.
/// Only the first `most_bytes` of each constant count.
std::string digest_of(const Graph& graph, std::size_t most_bytes = SIZE_MAX);

/// Text that two attributes share only if they are equal. A tensor or a graph stands as its hash.
std::string attribute_digest(const Attribute& attribute);

}  // namespace foveal
