#include "tasks/settings.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

// toml++ asserts, or with NDEBUG assumes, things about input that it goes on to refuse properly.
#undef NDEBUG
#define TOML_ASSERT(condition) static_cast<void>(0)
#define TOML_ENABLE_FORMATTERS 0
#define TOML_MAX_NESTED_VALUES 32
#include <toml++/toml.h>

#include "core/error.h"
#include "core/limits.h"
#include "core/text.h"

namespace foveal {
namespace {

using Kind = Literal::Kind;

constexpr std::ptrdiff_t kMaxKeyParts = 32;

Literal to_literal(const toml::node& node) {
  if (const auto* flag = node.as_boolean())
    return {.kind = Kind::boolean, .number = flag->get() ? 1.0 : 0.0};
  if (const auto* text = node.as_string()) return {.kind = Kind::text, .text = text->get()};
  if (const auto* real = node.as_floating_point())
    return {.kind = Kind::number, .number = real->get()};
  if (const auto* integer = node.as_integer()) {
    return {.kind = Kind::number, .number = static_cast<double>(integer->get())};
  }
  Literal result;
  if (const auto* list = node.as_array()) {
    result.kind = Kind::list;
    for (const toml::node& item : *list) result.items.push_back(to_literal(item));
  } else if (const auto* table = node.as_table()) {
    result.kind = Kind::table;
    for (const auto& [key, item] : *table) {
      result.keys.emplace_back(key.str());
      result.items.push_back(to_literal(item));
    }
  }
  return result;
}

/// toml++ limits the nesting of values, but follows a key like a.b.c to any depth, on the stack.
void refuse_deep_keys(std::string_view toml) {
  for (const Line& line : lines_of(toml)) {
    std::ptrdiff_t parts = 0;
    char quote = 0;
    bool escaped = false;
    for (const char next : line.text) {
      if (quote != 0) {
        if (next == quote && !escaped) quote = 0;
        escaped = quote == '"' && next == '\\' && !escaped;
      } else if (next == '#') {
        break;
      } else if (next == '"' || next == '\'') {
        quote = next;
      } else if (next == ',' || next == '=') {
        parts = 0;
      } else if (next == '.' && ++parts > kMaxKeyParts) {
        fail("line {}: a key has more than {} parts", line.number, kMaxKeyParts);
      }
    }
  }
}

std::string describe(const Literal& value) {
  switch (value.kind) {
    case Kind::boolean:
      return value.number != 0 ? "true" : "false";
    case Kind::number:
      return fmt::format("{}", value.number);
    case Kind::text:
      return toml_string(value.text);
    case Kind::list:
      return "a list";
    case Kind::table:
      return "a table";
    case Kind::none:
      break;
  }
  return "a date or a time";
}

}  // namespace

Settings Settings::parse(std::string_view toml) {
  if (toml.size() > limits::kMetadataBytes) {
    fail("{} bytes of settings are past the limit of {} MiB", toml.size(),
         limits::kMetadataBytes >> 20);
  }
  refuse_deep_keys(toml);
  Settings settings;
  try {
    settings.table_ = to_literal(toml::parse(toml));
  } catch (const toml::parse_error& error) {
    fail("line {}: {}", error.source().begin.line, printable(error.description()));
  }
  return settings;
}

Settings Settings::read(const std::filesystem::path& path) {
  const std::string text = read_text(path);
  return with_context(path.string(), [&] { return parse(text); });
}

bool Settings::has_text(std::string_view key) const {
  const Literal* value = table_.find(key);
  return value != nullptr && value->kind == Kind::text;
}

const Literal* Settings::take(std::string_view key, Kind kind, std::string_view expected) {
  if (std::ranges::find(asked_, key) == asked_.end()) asked_.emplace_back(key);
  const Literal* value = table_.find(key);
  if (value != nullptr && value->kind != kind) {
    fail("{} is {}; expected {}", path_of(key), describe(*value), expected);
  }
  return value;
}

std::optional<bool> Settings::flag(std::string_view key) {
  const Literal* value = take(key, Kind::boolean, "true or false");
  return value != nullptr ? std::optional(value->number != 0) : std::nullopt;
}

std::optional<double> Settings::number(std::string_view key, double low, double high) {
  const Literal* value = take(key, Kind::number, "a number");
  if (value == nullptr) return std::nullopt;
  if (std::isnan(value->number) || value->number < low || value->number > high) {
    fail("{} is {}; expected {} to {}", path_of(key), value->number, low, high);
  }
  return value->number;
}

std::optional<int> Settings::integer(std::string_view key, int low, int high) {
  const std::optional<double> value = number(key, low, high);
  if (!value) return std::nullopt;
  if (*value != std::floor(*value)) fail("{} is {}; expected a whole number", path_of(key), *value);
  return static_cast<int>(*value);
}

std::optional<std::string> Settings::text(std::string_view key) {
  const Literal* value = take(key, Kind::text, "a string");
  return value != nullptr ? std::optional(value->text) : std::nullopt;
}

std::optional<std::vector<double>> Settings::numbers(std::string_view key) {
  const Literal* given = table_.find(key);
  const bool lone = given != nullptr && given->kind == Kind::number;
  const Literal* value = take(key, lone ? Kind::number : Kind::list, "a number or a list of them");
  if (value == nullptr) return std::nullopt;
  std::vector<double> result;
  for (const Literal& item : lone ? std::span(value, 1) : std::span(value->items)) {
    if (item.kind != Kind::number || !std::isfinite(item.number)) {
      fail("{} holds {}; expected numbers", path_of(key), describe(item));
    }
    result.push_back(item.number);
  }
  return result;
}

std::optional<std::vector<std::string>> Settings::texts(std::string_view key) {
  const Literal* value = take(key, Kind::list, "a list of strings");
  if (value == nullptr) return std::nullopt;
  std::vector<std::string> result;
  for (const Literal& item : value->items) {
    if (item.kind != Kind::text)
      fail("{} holds {}; expected strings", path_of(key), describe(item));
    result.push_back(item.text);
  }
  return result;
}

std::optional<Settings> Settings::table(std::string_view key) {
  const Literal* value = take(key, Kind::table, "a table");
  if (value == nullptr) return std::nullopt;
  Settings inner;
  inner.table_ = *value;
  inner.prefix_ = path_of(key) + ".";
  return inner;
}

std::optional<std::size_t> Settings::choice_index(std::string_view key,
                                                  std::span<const std::string_view> names) {
  const std::optional<std::string> name = text(key);
  if (!name) return std::nullopt;
  const auto found = std::ranges::find(names, *name);
  if (found == names.end()) {
    fail("{} is {}; expected one of {}", path_of(key), toml_string(*name), fmt::join(names, ", "));
  }
  return found - names.begin();
}

void Settings::refuse_unknown() const {
  for (const std::string& key : table_.keys) {
    if (std::ranges::find(asked_, key) == asked_.end()) {
      fail("unknown key {}; the keys here are {}", toml_string(path_of(key)),
           fmt::join(asked_, ", "));
    }
  }
}

std::string toml_string(std::string_view text) {
  // JSON's escapes are all TOML's too, but it leaves DEL as it is.
  std::string quoted;
  append_json_string(quoted, text);
  for (std::size_t at = quoted.find('\x7f'); at != std::string::npos;
       at = quoted.find('\x7f', at)) {
    quoted.replace(at, 1, "\\u007f");
  }
  return quoted;
}

}  // namespace foveal
