#pragma once

#include <cstddef>
#include <functional>

namespace foveal {

/// The cores that this process may use.
std::size_t core_count();

/// Calls `body(0)` to `body(count - 1)` on up to core_count() new threads, and rethrows the first
/// failure. For work that takes milliseconds.
void parallel_for(std::size_t count, const std::function<void(std::size_t)>& body);

}  // namespace foveal
