#pragma once

#include <cstddef>

#include "foveal/unstable/parallel.h"

namespace foveal {

/// The cores that this process may use.
std::size_t core_count();

}  // namespace foveal
