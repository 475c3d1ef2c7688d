#include "core/text.h"

#include <algorithm>
#include <array>
#include <optional>

#include "core/error.h"
#include "core/file.h"
#include "core/limits.h"

namespace foveal {
namespace {

using namespace std::string_view_literals;

constexpr bool is_surrogate(char32_t code) { return code >= 0xD800 && code < 0xE000; }

/// The length of the UTF-8 character that `text` starts with, or 0.
std::size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const std::size_t length = 2 + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);
  if (text.size() < length) return 0;
  char32_t code = lead & (0x7FU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3F);
  }
  constexpr std::array<char32_t, 3> kLeast = {0x80, 0x800, 0x10000};
  return code < kLeast[length - 2] || code > 0x10FFFF || is_surrogate(code) ? 0 : length;
}

void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int trailing = 1 + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  text += static_cast<char>(0xFF80U >> trailing | code >> (6 * trailing));
  for (int i = trailing - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
}

struct WideEncoding {
  std::size_t unit;
  bool big_endian;
};

std::optional<WideEncoding> wide_encoding(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv)) return {{4, false}};
  if (bytes.starts_with("\0\0\xFE\xFF"sv)) return {{4, true}};
  if (bytes.starts_with("\xFF\xFE")) return {{2, false}};
  if (bytes.starts_with("\xFE\xFF")) return {{2, true}};
  // Without a mark, UTF-16 shows in the zero half of each ASCII character.
  if (bytes.size() < 4 || bytes.size() % 2 != 0) return std::nullopt;
  std::array<std::size_t, 2> zeros{};
  const std::string_view start = bytes.substr(0, 4096);
  for (std::size_t i = 0; i < start.size(); ++i) zeros[i % 2] += start[i] == '\0' ? 1 : 0;
  const auto [few, many] = std::minmax(zeros[0], zeros[1]);
  if (many * 4 > start.size() && few * 8 < many) return {{2, zeros[0] > zeros[1]}};
  return std::nullopt;
}

std::string to_utf8(std::string_view bytes, WideEncoding encoding) {
  std::string text;
  const auto refuse = [&] {
    fail("line {} is not valid UTF-{}", std::ranges::count(text, '\n') + 1, encoding.unit * 8);
  };
  const auto take = [&] {
    if (bytes.size() < encoding.unit) refuse();
    char32_t code = 0;
    for (std::size_t i = 0; i < encoding.unit; ++i) {
      const char byte = bytes[encoding.big_endian ? i : encoding.unit - 1 - i];
      code = code << 8 | static_cast<unsigned char>(byte);
    }
    bytes.remove_prefix(encoding.unit);
    return code;
  };
  while (!bytes.empty()) {
    char32_t code = take();
    if (encoding.unit == 2 && code >> 10 == 0xD800 >> 10) {
      const char32_t low = take();
      if (low >> 10 != 0xDC00 >> 10) refuse();
      code = 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
    }
    if (code > 0x10FFFF || is_surrogate(code)) refuse();
    append_utf8(text, code);
  }
  return text;
}

}  // namespace

std::string decode_text(std::string_view bytes, NonUtf8 non_utf8) {
  std::string converted;
  if (const auto encoding = wide_encoding(bytes)) {
    converted = to_utf8(bytes, *encoding);
    bytes = converted;
  }
  // DOS editors end a file with Ctrl-Z.
  if (bytes.ends_with('\x1A')) bytes.remove_suffix(1);

  std::string text;
  text.reserve(bytes.size());
  std::size_t line = 1;
  while (!bytes.empty()) {
    std::size_t length = character_length(bytes);
    if (bytes[0] == '\r' || bytes[0] == '\n') {
      // Writing CRLF through a text-mode file on Windows doubles the CR.
      if (bytes.starts_with("\r\r\n")) length = 3;
      if (bytes.starts_with("\r\n")) length = 2;
      text += '\n';
      ++line;
    } else if (bytes.starts_with("\xEF\xBB\xBF") && (text.empty() || text.back() == '\n')) {
      // Files joined with cat keep their marks, so any line may start with one.
    } else if (non_utf8 == NonUtf8::refuse && (length == 0 || bytes[0] == '\0')) {
      fail("line {} is not UTF-8 text (it holds the byte 0x{:02X}); save the file as UTF-8", line,
           static_cast<unsigned char>(bytes[0]));
    } else {
      length = std::max<std::size_t>(length, 1);
      text += bytes.substr(0, length);
    }
    bytes.remove_prefix(length);
  }
  return text;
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

std::string printable(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const auto byte = static_cast<unsigned char>(bytes[0]);
    const std::size_t length = character_length(bytes);
    if (const std::size_t at = "\t\n\r"sv.find(bytes[0]); at != std::string_view::npos) {
      text += {'\\', "tnr"[at]};
    } else if (length == 0 || byte < 0x20 || byte == 0x7F) {
      text += fmt::format("\\x{:02x}", byte);
    } else {
      text += bytes.substr(0, length);
    }
    bytes.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return text;
}

void append_json_string(std::string& json, std::string_view bytes) {
  json += '"';
  while (!bytes.empty()) {
    const auto byte = static_cast<unsigned char>(bytes[0]);
    const std::size_t length = character_length(bytes);
    if (length == 0) {
      json += fmt::format("\\\\x{:02x}", byte);
    } else if (byte < 0x20) {
      json += fmt::format("\\u{:04x}", byte);
    } else if (bytes.starts_with("\u2028") || bytes.starts_with("\u2029")) {
      // Some line readers split at these.
      json += bytes[2] == '\xA8' ? "\\u2028" : "\\u2029";
    } else {
      if (byte == '"' || byte == '\\') json += '\\';
      json += bytes.substr(0, length);
    }
    bytes.remove_prefix(std::max<std::size_t>(length, 1));
  }
  json += '"';
}

}  // namespace foveal
