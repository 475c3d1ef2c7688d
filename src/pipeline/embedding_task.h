#pragma once

#include <functional>
#include <vector>

#include "foveal/embedder.h"
#include "pipeline/task.h"

namespace foveal::pipeline {

/// Results are Embeddings. `boxes_of` is as for stream().
Task embedding_task(const Embedder& embedder,
                    std::function<std::vector<Box>(const Frame&)> boxes_of);

}  // namespace foveal::pipeline
