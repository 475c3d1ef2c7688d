#include "core/text.h"

#include <simdutf.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "core/error.h"
#include "core/file.h"
#include "core/limits.h"

namespace foveal {
namespace {

using namespace std::string_view_literals;

std::string from_utf16(std::string_view bytes, bool big_endian) {
  std::u16string units(bytes.size() / 2, 0);
  std::memcpy(units.data(), bytes.data(), 2 * units.size());
  std::string text(3 * units.size(), 0);
  text.resize(big_endian
                  ? simdutf::convert_utf16be_to_utf8(units.data(), units.size(), text.data())
                  : simdutf::convert_utf16le_to_utf8(units.data(), units.size(), text.data()));
  if (bytes.size() % 2 != 0 || text.empty() != bytes.empty()) {
    fail("the text is not valid UTF-16; save the file as UTF-8");
  }
  return text;
}

std::string with_line_feeds(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  for (std::size_t at = 0; (at = text.find('\r')) != std::string_view::npos;) {
    result.append(text.substr(0, at)) += '\n';
    text.remove_prefix(at + 1);
    // Writing CRLF through a text-mode file on Windows doubles the CR.
    if (text.starts_with("\r\n")) text.remove_prefix(1);
    if (text.starts_with('\n')) text.remove_prefix(1);
  }
  return result.append(text);
}

struct Character {
  std::string_view bytes;
  /// Absent for a byte that is not UTF-8.
  std::optional<char32_t> code;
};

/// Removes the first character, or stray byte, from `text`.
Character take_character(std::string_view& text) {
  Character first{text.substr(0, 1)};
  if (static_cast<unsigned char>(text[0]) < 0x80) first.code = text[0];
  for (std::size_t size = 2; !first.code && size <= std::min<std::size_t>(text.size(), 4); ++size) {
    std::array<char32_t, 4> codes{};
    const std::string_view bytes = text.substr(0, size);
    if (simdutf::convert_utf8_to_utf32(bytes.data(), bytes.size(), codes.data()) == 1) {
      first = {bytes, codes[0]};
    }
  }
  text.remove_prefix(first.bytes.size());
  return first;
}

/// What a terminal obeys instead of showing: C0 and C1 controls, Unicode's line and paragraph
/// separators, and the bidirectional overrides and isolates, which reorder a line.
bool is_control(char32_t code) {
  return code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

std::string byte_escape(char byte) {
  return fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
}

std::string code_escape(char32_t code) {
  return fmt::format("\\u{:04x}", static_cast<std::uint32_t>(code));
}

/// The byte, if `text` starts with an escape that escape_file_name() may have written.
std::optional<char> escaped_byte(std::string_view text) {
  if (text.size() < 4 || !text.starts_with("\\x")) return std::nullopt;
  const unsigned char value = leading_number<unsigned char>(text.substr(2, 2), 16).value_or(0);
  const auto byte = static_cast<char>(value);
  const bool is_ours = (value >= 0x80 || byte == '\\') && text.starts_with(byte_escape(byte));
  return is_ours ? std::optional(byte) : std::nullopt;
}

}  // namespace

std::string decode_text(std::string_view bytes, NonUtf8 non_utf8) {
  const simdutf::encoding_type mark = simdutf::BOM::check_bom(bytes.data(), bytes.size());
  const bool is_utf16 = mark == simdutf::UTF16_LE || mark == simdutf::UTF16_BE;
  if (is_utf16 || mark == simdutf::UTF8) bytes.remove_prefix(simdutf::BOM::bom_byte_size(mark));
  std::string text = is_utf16 ? with_line_feeds(from_utf16(bytes, mark == simdutf::UTF16_BE))
                              : with_line_feeds(bytes);
  // DOS editors end a file with Ctrl-Z.
  if (text.ends_with('\x1A')) text.pop_back();

  const std::size_t bad = std::min(utf8_prefix_size(text), text.find('\0'));
  if (non_utf8 == NonUtf8::refuse && bad < text.size()) {
    fail("line {} is not UTF-8 text (it holds the byte 0x{:02X}); save the file as UTF-8",
         std::ranges::count(std::string_view(text).substr(0, bad), '\n') + 1,
         static_cast<unsigned char>(text[bad]));
  }
  return text;
}

std::size_t utf8_prefix_size(std::string_view bytes) {
  return simdutf::validate_utf8_with_errors(bytes.data(), bytes.size()).count;
}

std::string read_text(const std::filesystem::path& path, NonUtf8 non_utf8) {
  const std::string bytes = read_file(path, limits::kTextFileBytes);
  return with_context(path.string(), [&] { return decode_text(bytes, non_utf8); });
}

std::vector<Line> lines_of(std::string_view text) {
  std::vector<Line> lines;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::size_t end = std::min(text.find('\n'), text.size());
    if (const auto line = trim(text.substr(0, end)); !line.empty()) lines.push_back({number, line});
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return lines;
}

std::string_view trim(std::string_view text) {
  constexpr std::array kSpaces = {" "sv,  "\t"sv,     "\r"sv,     "\n"sv,     "\v"sv,
                                  "\f"sv, "\u00A0"sv, "\u200B"sv, "\u3000"sv, "\uFEFF"sv};
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : kSpaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string ascii_lower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

std::string printable(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const auto [spelling, code] = take_character(bytes);
    if (code && !is_control(*code)) {
      text += spelling;
    } else if (const std::size_t at = "\t\n\r"sv.find(spelling[0]); at != std::string_view::npos) {
      text += {'\\', "tnr"[at]};
    } else {
      text += code && spelling.size() > 1 ? code_escape(*code) : byte_escape(spelling[0]);
    }
  }
  return text;
}

std::string shell_quoted(const std::string& text) {
  if (printable(text) != text) {
    std::string word = "$'";
    for (const unsigned char byte : text) {
      const bool is_plain = byte >= ' ' && byte <= '~' && byte != '\'' && byte != '\\';
      word += is_plain ? std::string(1, static_cast<char>(byte)) : fmt::format("\\x{:02x}", byte);
    }
    return word + "'";
  }
  std::string word = "'";
  for (const char letter : text)
    word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return word + "'";
}

void append_json_string(std::string& json, std::string_view bytes) {
  json += '"';
  while (!bytes.empty()) {
    const auto [spelling, code] = take_character(bytes);
    if (!code) {
      json += '\\' + byte_escape(spelling[0]);
    } else if (is_control(*code)) {
      json += code_escape(*code);
    } else {
      if (*code == '"' || *code == '\\') json += '\\';
      json += spelling;
    }
  }
  json += '"';
}

std::string escape_file_name(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const bool looks_escaped = escaped_byte(bytes).has_value();
    const auto [spelling, code] = take_character(bytes);
    text += looks_escaped || !code ? byte_escape(spelling[0]) : std::string(spelling);
  }
  return text;
}

std::string unescape_file_name(std::string_view text) {
  std::string bytes;
  while (!text.empty()) {
    const std::optional<char> byte = escaped_byte(text);
    bytes += byte.value_or(text[0]);
    text.remove_prefix(byte ? 4 : 1);
  }
  return bytes;
}

}  // namespace foveal
