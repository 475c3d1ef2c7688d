#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "backends/cuda/conv/convolution.h"

namespace foveal::cuda {

/// How conv/patch.cuh lays the images out as one row of positions.
struct PatchLayout {
  /// Every position is a pixel of a single line.
  bool linear = false;
  std::int64_t strip_width = 0;
  std::int64_t strips = 1;
  std::int64_t pitch = 0;
  std::int64_t lines = 1;
  std::int64_t positions = 0;
  /// The positions that a tile reads beyond its own.
  std::int64_t halo = 0;
  int phases_y = 1;
  int phases_x = 1;
};

/// One way to divide a convolution's work. The names are those of conv/patch.cuh.
struct PatchShape {
  PatchLayout layout;
  /// Output channels a block.
  int width = 0;
  /// Blocks of 64 positions a warpgroup.
  int rows = 0;
  /// Warpgroups a team.
  int groups = 0;
  int teams = 0;
  int blocks_per_sm = 0;
  int chunk = 0;
  bool resident = false;

  // What follows from those.
  int chunks = 0;
  int slices = 0;
  int stages = 0;
  int ahead = 0;
  /// How many chunks' products may still be running when the next starts.
  int lag = 0;
  /// The epilogue's streamed operand waits in registers.
  bool fetches_early = false;
  /// A second convolution's output channels, in slices of this width.
  int second_conv_width = 0;
  int second_conv_slices = 0;
  std::int64_t second_conv_bytes = 0;
  std::int64_t shared_bytes = 0;
  double cycles = 0;

  int tile() const { return rows * groups * 64; }
  int threads() const { return teams * groups * 128; }
  std::int64_t tiles() const;
  std::int64_t blocks(const Target& target) const;
  /// The shared memory that a block asks for, which may be more than it uses.
  std::int64_t claimed_bytes(const Target& target) const;
  std::string name() const;
};

/// The shapes that fit the GPU, fastest first by a model of its pipes, with near twins left out.
std::vector<PatchShape> rank_patch_shapes(const Convolution& conv, const Target& target,
                                          bool linear, bool warpgroups);

}  // namespace foveal::cuda
