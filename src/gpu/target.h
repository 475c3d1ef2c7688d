#pragma once

#include <cstddef>

#include "core/optimizations.h"

namespace foveal::cuda {

/// What lowering needs to know of the GPU and the options. The defaults are an H100's.
struct Target {
  /// Compute capability times ten.
  int sm = 90;
  int multiprocessors = 132;
  /// The most that one block can have.
  std::size_t shared_bytes = std::size_t{227} << 10;
  Optimizations optimizations;
  /// Kernels are compiled for this one shape. Otherwise they should not depend on the image's size.
  bool specialized = false;

  /// Kernels may use wgmma, TMA and clusters.
  bool uses_hopper() const { return sm == 90 && optimizations.has(Optimization::hopper); }
};

}  // namespace foveal::cuda
