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

constexpr std::ptrdiff_t kMaxKeyParts = 32;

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

std::optional<double> number_of(const toml::node& value) {
  if (const auto* whole = value.as_integer()) return static_cast<double>(whole->get());
  return value.value_exact<double>();
}

std::string describe(const toml::node& value) {
  if (const auto flag = value.value_exact<bool>()) return fmt::to_string(*flag);
  if (const auto number = number_of(value)) return fmt::to_string(*number);
  if (const auto text = value.value_exact<std::string>()) return toml_string(*text);
  return value.is_array() ? "a list" : value.is_table() ? "a table" : "a date or a time";
}

/// `read` gives nothing for a value of the wrong type, and so does this for a key that is absent.
template <class Read>
auto read_value(const toml::node* value, const std::string& path, std::string_view expected,
                Read read) -> decltype(read(*value)) {
  if (value == nullptr) return {};
  auto result = read(*value);
  if (!result) fail("{} is {}; expected {}", path, describe(*value), expected);
  return result;
}

}  // namespace

struct Settings::Table : toml::table {
  explicit Table(toml::table values) : toml::table(std::move(values)) {}
};

Settings::Settings() : table_(std::make_shared<Table>(toml::table())) {}

Settings Settings::parse(std::string_view toml) {
  if (toml.size() > limits::kMetadataBytes) {
    fail("{} bytes of settings are past the limit of {} MiB", toml.size(),
         limits::kMetadataBytes >> 20);
  }
  refuse_deep_keys(toml);
  Settings settings;
  try {
    settings.table_ = std::make_shared<Table>(toml::parse(toml));
  } catch (const toml::parse_error& error) {
    fail("line {}: {}", error.source().begin.line, printable(error.description()));
  }
  return settings;
}

Settings Settings::read(const std::filesystem::path& path) {
  const std::string text = read_text(path);
  return with_context(path.string(), [&] { return parse(text); });
}

bool Settings::has(std::string_view key) const { return table_->contains(key); }

bool Settings::has_text(std::string_view key) const { return (*table_)[key].is_string(); }

std::vector<std::string> Settings::paths() const {
  std::vector<std::string> all;
  for (const auto& [key, value] : *table_) {
    all.push_back(path_of(key.str()));
    if (!value.is_table()) continue;
    for (const auto& inner : *value.as_table())
      all.push_back(fmt::format("{}.{}", path_of(key.str()), inner.first.str()));
  }
  return all;
}

const Settings::Table& Settings::ask(std::string_view key) {
  if (std::ranges::find(asked_, key) == asked_.end()) asked_.emplace_back(key);
  return *table_;
}

std::optional<bool> Settings::flag(std::string_view key) {
  return read_value(ask(key).get(key), path_of(key), "true or false",
                    [](const toml::node& value) { return value.value_exact<bool>(); });
}

std::optional<double> Settings::number(std::string_view key, double low, double high) {
  const std::optional<double> value =
      read_value(ask(key).get(key), path_of(key), "a number", number_of);
  if (value && (std::isnan(*value) || *value < low || *value > high)) {
    fail("{} is {}; expected {} to {}", path_of(key), *value, low, high);
  }
  return value;
}

std::optional<int> Settings::integer(std::string_view key, int low, int high) {
  const std::optional<double> value = number(key, low, high);
  if (!value) return std::nullopt;
  if (*value != std::floor(*value)) fail("{} is {}; expected a whole number", path_of(key), *value);
  return static_cast<int>(*value);
}

std::optional<std::string> Settings::text(std::string_view key) {
  return read_value(ask(key).get(key), path_of(key), "a string",
                    [](const toml::node& value) { return value.value_exact<std::string>(); });
}

std::optional<std::vector<double>> Settings::numbers(std::string_view key) {
  const toml::node* value = ask(key).get(key);
  if (value == nullptr) return std::nullopt;
  std::vector<double> result;
  const auto add = [&](const toml::node& item) {
    const std::optional<double> number = number_of(item);
    if (!number || !std::isfinite(*number)) {
      fail("{} holds {}; expected a number or a list of them", path_of(key), describe(item));
    }
    result.push_back(*number);
  };
  if (const toml::array* list = value->as_array()) {
    std::for_each(list->begin(), list->end(), add);
  } else {
    add(*value);
  }
  return result;
}

std::optional<std::vector<std::string>> Settings::texts(std::string_view key) {
  const toml::array* list = read_value(ask(key).get(key), path_of(key), "a list of strings",
                                       [](const toml::node& value) { return value.as_array(); });
  if (list == nullptr) return std::nullopt;
  std::vector<std::string> result;
  for (const toml::node& item : *list) {
    if (!item.is_string()) fail("{} holds {}; expected strings", path_of(key), describe(item));
    result.push_back(item.as_string()->get());
  }
  return result;
}

std::optional<Settings> Settings::table(std::string_view key) {
  const toml::table* values = read_value(ask(key).get(key), path_of(key), "a table",
                                         [](const toml::node& value) { return value.as_table(); });
  if (values == nullptr) return std::nullopt;
  Settings inner;
  inner.table_ = std::make_shared<Table>(*values);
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
  for (const auto& entry : *table_) {
    const std::string_view key = entry.first.str();
    if (std::ranges::find(asked_, key) == asked_.end()) {
      fail("unknown key {}; the keys here are {}", toml_string(path_of(key)),
           fmt::join(asked_, ", "));
    }
  }
}

std::string toml_string(std::string_view text) {
  // JSON's escapes are all TOML's too.
  std::string quoted;
  append_json_string(quoted, text);
  return quoted;
}

}  // namespace foveal
