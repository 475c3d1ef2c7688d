#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace foveal {

using Json = nlohmann::json;

/// Null unless `text` is a JSON object of modest size and depth.
Json parse_json_object(std::string_view text);

/// Bytes that are not UTF-8, as names in a model may be, become U+FFFD.
std::string json_text(const Json& json, int indent = -1);

}  // namespace foveal
