#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "foveal/unstable/text.h"

namespace foveal {

/// What to do with bytes that are not UTF-8. File names may hold any.
enum class NonUtf8 : std::uint8_t { refuse, keep };

/// UTF-8, or UTF-16 with a byte order mark, as UTF-8 without a mark and with LF for CRLF and CR.
/// Throws InvalidInput, naming the line, for anything else.
std::string decode_text(std::string_view bytes, NonUtf8 non_utf8 = NonUtf8::refuse);

/// decode_text() of a file. Errors name the file.
std::string read_text(const std::filesystem::path& path, NonUtf8 non_utf8 = NonUtf8::refuse);

/// How many of the first bytes are valid UTF-8.
std::size_t utf8_prefix_size(std::string_view bytes);

struct Line {
  /// From 1, counting blank lines.
  std::size_t number = 0;
  std::string_view text;
};

/// The lines that are not blank, trimmed. They point into `text`.
std::vector<Line> lines_of(std::string_view text);

/// Without white space at either end, no-break and zero-width spaces included.
std::string_view trim(std::string_view text);

std::string ascii_lower(std::string_view text);

/// The integer that `text` starts with.
template <class T>
std::optional<T> leading_number(std::string_view text, int base = 10) {
  T value{};
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value, base);
  return result.ec == std::errc() ? std::optional(value) : std::nullopt;
}

/// One word for a shell, in quotes and with any control characters spelled out.
std::string shell_quoted(const std::string& text);

/// Appends a quoted JSON string. A byte that is not UTF-8 becomes the four characters \xNN.
void append_json_string(std::string& json, std::string_view bytes);

/// A file name as valid UTF-8, and different for each name: a byte that is not UTF-8 becomes \xNN,
/// and a backslash that would read as the start of such an escape becomes \x5c.
std::string escape_file_name(std::string_view bytes);
std::string unescape_file_name(std::string_view text);

}  // namespace foveal
