#include "formats/json.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/limits.h"
#include "core/text.h"

namespace foveal {
namespace {

void check_depth(const Json& value, int depth) {
  if (depth > kDeepestValue) fail("values are nested more than {} deep", kDeepestValue);
  if (!value.is_structured()) return;
  for (const Json& item : value) check_depth(item, depth + 1);
}

}  // namespace

Json parse_json(std::string_view text) {
  if (text.size() > limits::kMetadataBytes) {
    fail("{} bytes of JSON are past the limit of {} MiB", text.size(),
         limits::kMetadataBytes >> 20);
  }
  try {
    Json value = Json::parse(text);
    check_depth(value, 0);
    return value;
  } catch (const Json::exception& error) {
    // Its message starts with an id in brackets, and may end with much of the input.
    const std::string_view message = error.what();
    fail("not valid JSON: {}", printable(message.substr(message.find(' ') + 1, 200)));
  }
}

std::optional<std::string> scalar_text(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number() || value.is_boolean()) return value.dump();
  return std::nullopt;
}

Json parse_json_object(std::string_view text) {
  if (text.size() > limits::kMetadataBytes) return {};
  // Copying and printing recurse, so what lies deeper is dropped.
  const auto shallow = [](int depth, Json::parse_event_t, Json&) { return depth <= kDeepestValue; };
  Json json = Json::parse(text, shallow, false);
  return json.is_object() ? json : Json();
}

std::string json_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace foveal
