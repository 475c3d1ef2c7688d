#pragma once

#include <string>
#include <string_view>

namespace foveal {

/// XXH3-128 as 32 hex digits. It finds accidents, not forgeries.
std::string content_hash(std::string_view bytes);

}  // namespace foveal
