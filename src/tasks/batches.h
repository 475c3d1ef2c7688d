#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "foveal/embedder.h"
#include "foveal/faces.h"

/// What the streaming pipeline needs of the tasks beyond their public interface.
namespace foveal {

/// The most crops that one pass takes.
std::size_t batch_size(const Embedder& embedder);
/// The most images that one pass of the face detector takes.
std::size_t batch_size(const FacePipeline& faces);

/// A row for each box of each frame, in order.
Embeddings embed_frames(const Embedder& embedder, std::span<const Image> frames,
                        std::span<const std::vector<Box>> boxes);

}  // namespace foveal
