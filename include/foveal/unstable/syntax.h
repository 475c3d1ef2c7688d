#pragma once

#include <charconv>
#include <cmath>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "foveal/error.h"
#include "foveal/options.h"

#pragma GCC visibility push(default)

/// The spellings of options. Each parser throws InvalidInput, saying what it expected.
namespace foveal {

/// Nothing unless all of `text` is a number that fits the type.
template <class T>
std::optional<T> to_number(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool is_whole = error == std::errc() && end == text.data() + text.size();
  return is_whole ? std::optional(value) : std::nullopt;
}

template <class T>
T parse_number(std::string_view text) {
  const std::optional<T> value = to_number<T>(text);
  if (value && std::isfinite(static_cast<double>(*value))) return *value;
  const char* kind = std::is_integral_v<T> ? "whole number" : "number";
  throw InvalidInput("\"" + std::string(text) + "\" is not a " + kind + " in range");
}

/// "images:1x3x640x640,'b:0':1x4". A shape without a name gets the name "".
std::map<std::string, Shape> parse_shapes(std::string_view text);
/// The reverse of parse_shapes().
std::string shapes_text(const std::map<std::string, Shape>& shapes);

/// "512M" or "1.5GiB", in powers of 1024. A bare number is in MiB.
std::size_t parse_bytes(std::string_view text);
/// "1.5 GiB".
std::string bytes_text(std::size_t bytes);

}  // namespace foveal

#pragma GCC visibility pop
