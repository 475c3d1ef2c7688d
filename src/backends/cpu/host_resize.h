#pragma once

#include <span>

#include "graph/graph.h"

struct OrtCustomOpDomain;

namespace foveal::cpu {

/// Runs a Resize node as the GPU does. An input that is left out is empty.
Tensor host_resize(const Node& node, std::span<const Tensor> inputs);

/// The operator through which a session calls host_resize(). It is never released.
OrtCustomOpDomain* host_resize_domain();

}  // namespace foveal::cpu
