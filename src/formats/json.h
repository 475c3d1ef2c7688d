#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace foveal {

using Json = nlohmann::json;

/// Code that copies or prints a value recurses, so nothing deeper is read.
constexpr int kDeepestValue = 32;

/// Throws InvalidInput, with the position, unless `text` is JSON of modest size and depth.
Json parse_json(std::string_view text);

/// A string as it is, and a number or a boolean as JSON spells it. Nothing for any other value.
std::optional<std::string> scalar_text(const Json& value);

/// Null unless `text` is a JSON object of modest size and depth.
Json parse_json_object(std::string_view text);

/// Bytes that are not UTF-8, as names in a model may be, become U+FFFD.
std::string json_text(const Json& json, int indent = -1);

}  // namespace foveal
