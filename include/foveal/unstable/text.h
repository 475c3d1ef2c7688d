#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#pragma GCC visibility push(default)

namespace foveal {

/// One line of valid UTF-8: control characters and stray bytes become \t, \n, \r, \xNN or \uNNNN.
std::string printable(std::string_view bytes);

/// "[1,3,640,640]", with "?" for a dimension that is not known.
std::string shape_text(std::span<const std::int64_t> shape);

}  // namespace foveal

#pragma GCC visibility pop
