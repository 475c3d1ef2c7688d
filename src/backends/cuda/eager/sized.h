#pragma once

#include <cstdint>
#include <functional>

#include "backends/cuda/lowering.h"

namespace foveal::cuda {

/// The second half of an operator whose output's size depends on the data. It is given the sum of
/// the counts that the first half made, and must have captured any view that it needs.
using SizedHalf = std::function<void(Lowering& op, std::int64_t total)>;

/// Memory for `size` counts, as dense int32. Throws NeedsData in a captured segment.
View make_counts(Lowering& op, std::int64_t size);

/// Calls `rest` once `counts`, from make_counts(), has reached the host. Until then other
/// nodes run, so that all the sizes that do not depend on each other cost one wait. The operator's
/// OpInfo must say `is_sized_by_data`.
void when_counted(Lowering& op, const View& counts, SizedHalf rest);

}  // namespace foveal::cuda
