#pragma once

#include <string_view>

#include "formats/json.h"

namespace foveal {

/// The first document of `text`. Every scalar but null is a string, as it was written, so that
/// names such as `no` and `007` stay. Throws InvalidInput, naming the line.
Json parse_yaml(std::string_view text);

/// One value as JSON, Python's repr() or YAML's flow style spells it. Read its scalars with
/// scalar_text(), since only JSON's have types.
Json parse_literal(std::string_view text);

}  // namespace foveal
