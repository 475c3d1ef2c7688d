#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace foveal {

/// A value from a model's metadata or a settings file.
struct Literal {
  enum class Kind : std::uint8_t { none, boolean, number, text, list, table };

  Kind kind = Kind::none;
  /// A boolean is 0 or 1.
  double number = 0;
  std::string text;
  /// A list's items or a table's values.
  std::vector<Literal> items;
  /// A table's keys, in step with `items`. A number is spelled out.
  std::vector<std::string> keys;

  /// Null unless this is a table with that key.
  const Literal* find(std::string_view key) const;
};

/// Reads a Python literal, as Ultralytics writes its metadata, or the same in JSON's spelling.
/// Throws InvalidInput with the position.
Literal parse_literal(std::string_view text);

/// Nothing if a model's metadata has no such key. Errors name the key.
std::optional<Literal> metadata_literal(const std::map<std::string, std::string>& metadata,
                                        const std::string& key);

}  // namespace foveal
