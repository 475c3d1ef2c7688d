#pragma once

#include <cstddef>
#include <functional>

#pragma GCC visibility push(default)

namespace foveal {

/// Calls `body(0)` to `body(count - 1)` on up to one new thread for each core, and rethrows the
/// first failure. For work that takes milliseconds.
void parallel_for(std::size_t count, const std::function<void(std::size_t)>& body);

}  // namespace foveal

#pragma GCC visibility pop
