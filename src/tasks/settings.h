#pragma once

#include <fmt/format.h>

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace foveal {

/// A TOML table whose keys are taken one by one, so that those left over can be refused. A value of
/// the wrong type or out of range throws InvalidInput that names the key.
class Settings {
 public:
  Settings();
  /// Errors give the line, but not the file.
  static Settings parse(std::string_view toml);
  /// Also reads what Windows editors save. Errors name the file.
  static Settings read(const std::filesystem::path& path);

  bool has(std::string_view key) const;
  bool has_text(std::string_view key) const;
  /// Every key, and those of the tables directly under it, such as "input" and "input.mean".
  std::vector<std::string> paths() const;

  std::optional<bool> flag(std::string_view key);
  std::optional<int> integer(std::string_view key, int low, int high);
  std::optional<double> number(std::string_view key, double low, double high);
  std::optional<std::string> text(std::string_view key);
  /// A lone number counts as a list of one.
  std::optional<std::vector<double>> numbers(std::string_view key);
  std::optional<std::vector<std::string>> texts(std::string_view key);
  std::optional<Settings> table(std::string_view key);

  /// `names` is in the order of the enumeration.
  template <class Enum>
  std::optional<Enum> choice(std::string_view key, std::span<const std::string_view> names) {
    const std::optional<std::size_t> index = choice_index(key, names);
    return index ? std::optional(static_cast<Enum>(*index)) : std::nullopt;
  }

  /// `prefix.key`, for messages.
  std::string path_of(std::string_view key) const { return prefix_ + std::string(key); }

  /// Throws if the table has a key that nobody asked for, and lists those that were.
  void refuse_unknown() const;

 private:
  /// Keeps toml++ out of this header.
  struct Table;

  /// Notes `key` as a known one.
  const Table& ask(std::string_view key);
  std::optional<std::size_t> choice_index(std::string_view key,
                                          std::span<const std::string_view> names);

  std::shared_ptr<const Table> table_;
  /// "input." inside the table [input].
  std::string prefix_;
  std::vector<std::string> asked_;
};

template <class T, class U>
void set_if(T& member, std::optional<U> value) {
  if (!value) return;
  U given = std::move(*value);
  member = static_cast<T>(std::move(given));
}

/// `text` in quotes, as TOML spells it.
std::string toml_string(std::string_view text);

/// Writes what Settings reads, a key a line.
struct TomlWriter {
  std::string text;

  template <class T>
  void put(std::string_view key, const T& value) {
    text += fmt::format("{} = {}\n", key, value);
  }
  void put_text(std::string_view key, std::string_view value) { put(key, toml_string(value)); }
  /// `names` is in the order of the enumeration.
  template <class Enum>
  void put_choice(std::string_view key, std::span<const std::string_view> names, Enum value) {
    put_text(key, names[static_cast<std::size_t>(value)]);
  }
};

}  // namespace foveal
