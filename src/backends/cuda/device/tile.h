#pragma once

#include <cstdint>

#include "core/shape.h"
#include "gpu/target.h"

namespace foveal::cuda {

/// SharedTile::kBytes of tile.cuh, for rows of `pieces` times 16 bytes.
inline std::int64_t shared_tile_bytes(std::int64_t rows, std::int64_t pieces) {
  return round_up(round_up(rows, 8) * (pieces == 2 ? 2 : round_up(pieces, 4)) * 16, 1024);
}

/// The shared memory that each of `blocks` blocks on one multiprocessor can have. Each also costs
/// 1 KiB, and the first one's is not in the target's limit.
inline std::int64_t shared_bytes_for_each(const Target& target, int blocks) {
  return static_cast<std::int64_t>(target.shared_bytes + 1024) / blocks - 1024;
}

}  // namespace foveal::cuda
