#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace foveal {

/// What to do with bytes that are not UTF-8. File names may hold any.
enum class NonUtf8 : std::uint8_t { refuse, keep };

/// Text as people save it (UTF-8, UTF-16 or UTF-32, with or without a byte order mark, with LF,
/// CRLF or CR) as UTF-8 with LF. Throws InvalidInput, naming the line, for anything else.
std::string decode_text(std::string_view bytes, NonUtf8 non_utf8 = NonUtf8::refuse);

/// decode_text() of a file. Errors name the file.
std::string read_text(const std::filesystem::path& path, NonUtf8 non_utf8 = NonUtf8::refuse);

struct Line {
  /// From 1, counting blank lines.
  std::size_t number = 0;
  std::string_view text;
};

/// The lines that are not blank, trimmed. They point into `text`.
std::vector<Line> lines_of(std::string_view text);

/// Without white space at either end, no-break and zero-width spaces included.
std::string_view trim(std::string_view text);

/// One line of valid UTF-8: control characters and stray bytes become \t, \n, \r or \xNN.
std::string printable(std::string_view bytes);

/// Appends a quoted JSON string. A byte that is not UTF-8 becomes the four characters \xNN.
void append_json_string(std::string& json, std::string_view bytes);

}  // namespace foveal
