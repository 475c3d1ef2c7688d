#pragma once

#include <cstdint>

#include "backends/cuda/lowering.h"

namespace foveal::cuda {

struct SortSize {
  std::int64_t rows = 0;
  std::int64_t length = 0;
  /// How many of each row's best are wanted: from 1 to `length`.
  std::int64_t keep = 0;
  /// Ranks have 64 bits, not 32.
  bool wide = false;
};

/// Sorts rows with two kernels that call sort_runs() and merge_runs() of sort.cuh, and already have
/// the operands that they need to rank an element and to emit it. The same two serve every size.
void sort_rows(Lowering& op, const SortSize& size, Kernel sort, const Kernel& merge);

}  // namespace foveal::cuda
