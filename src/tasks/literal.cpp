#include "tasks/literal.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "core/error.h"
#include "core/limits.h"
#include "core/text.h"

namespace foveal {
namespace {

using Kind = Literal::Kind;

constexpr int kMaxDepth = 32;
// A value takes about 100 bytes, however short its spelling.
constexpr std::size_t kMaxValues = std::size_t{1} << 20;

void append_utf8(std::string& text, std::uint32_t code) {
  const int following = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  constexpr std::array<std::uint32_t, 4> kLeads{0, 0xc0, 0xe0, 0xf0};
  text += static_cast<char>(kLeads.at(following) | code >> (6 * following));
  for (int i = following - 1; i >= 0; --i)
    text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3f));
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  Literal whole() {
    Literal result = value(0);
    skip_space();
    if (at_ != text_.size()) refuse("the end");
    return result;
  }

 private:
  [[noreturn]] void refuse(std::string_view expected) const {
    if (at_ >= text_.size()) fail("expected {} at the end of the text", expected);
    fail("expected {} at byte {}, found \"{}\"", expected, at_, printable(text_.substr(at_, 12)));
  }

  void skip_space() { at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size()); }

  bool accept(std::string_view word) {
    skip_space();
    if (!text_.substr(at_).starts_with(word)) return false;
    at_ += word.size();
    return true;
  }

  Literal value(int depth) {
    if (depth > kMaxDepth) fail("values are nested more than {} deep", kMaxDepth);
    if (++values_ > kMaxValues) fail("there are more than {} values", kMaxValues);
    if (accept("{")) return container(Kind::table, "}", depth);
    if (accept("[")) return container(Kind::list, "]", depth);
    if (accept("(")) return container(Kind::list, ")", depth);
    if (accept("'")) return {.kind = Kind::text, .text = quoted('\'')};
    if (accept("\"")) return {.kind = Kind::text, .text = quoted('"')};
    if (accept("True") || accept("true")) return {.kind = Kind::boolean, .number = 1};
    if (accept("False") || accept("false")) return {.kind = Kind::boolean};
    if (accept("None") || accept("null")) return {};
    Literal number{.kind = Kind::number};
    const char* first = text_.data() + at_;
    const auto [end, error] = std::from_chars(first, text_.data() + text_.size(), number.number);
    if (error != std::errc()) refuse("a value");
    at_ += end - first;
    return number;
  }

  Literal container(Kind kind, std::string_view close, int depth) {
    Literal result{.kind = kind};
    while (!accept(close)) {
      if (kind == Kind::table) {
        result.keys.push_back(key(depth));
        if (!accept(":")) refuse("':'");
      }
      result.items.push_back(value(depth + 1));
      if (accept(",")) continue;
      if (!accept(close)) refuse(fmt::format("',' or '{}'", close));
      break;
    }
    return result;
  }

  std::string key(int depth) {
    const std::size_t start = at_;
    Literal name = value(depth + 1);
    if (name.kind == Kind::text) return std::move(name.text);
    if (name.kind == Kind::number) return fmt::format("{}", name.number);
    at_ = start;
    refuse("a string or a number as a key");
  }

  std::uint32_t hex(std::size_t digits) {
    const std::string_view part = text_.substr(at_, digits);
    std::uint32_t code = 0;
    const char* end = std::from_chars(part.data(), part.data() + part.size(), code, 16).ptr;
    if (static_cast<std::size_t>(end - part.data()) != digits) refuse("hexadecimal digits");
    at_ += digits;
    return code;
  }

  /// JSON spells what lies past U+FFFF as two surrogates. A lone one becomes U+FFFD.
  std::uint32_t code_point(std::size_t digits) {
    const std::uint32_t code = hex(digits);
    if (code >> 10 == 0x36 && text_.substr(at_).starts_with("\\u")) {
      at_ += 2;
      const std::uint32_t low = hex(4);
      if (low >> 10 == 0x37) return 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
      at_ -= 6;
    }
    return code >> 11 == 0x1b || code > 0x10ffff ? 0xfffd : code;
  }

  std::string quoted(char quote) {
    constexpr std::string_view kLetters = "abfnrtv\\'\"/";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"/";
    std::string text;
    while (at_ < text_.size()) {
      const char next = text_[at_++];
      if (next == quote) return text;
      if (next != '\\' || at_ == text_.size()) {
        text += next;
        continue;
      }
      const char letter = text_[at_++];
      if (letter == 'x' || letter == 'u' || letter == 'U') {
        append_utf8(text, code_point(letter == 'x' ? 2 : letter == 'u' ? 4 : 8));
      } else if (const std::size_t known = kLetters.find(letter); known != std::string_view::npos) {
        text += kMeanings[known];
      } else {
        text.append({'\\', letter});
      }
    }
    refuse("a closing quote");
  }

  std::string_view text_;
  std::size_t at_ = 0;
  std::size_t values_ = 0;
};

}  // namespace

const Literal* Literal::find(std::string_view key) const {
  const auto found = std::ranges::find(keys, key);
  return found == keys.end() ? nullptr : &items[found - keys.begin()];
}

Literal parse_literal(std::string_view text) {
  if (text.size() > limits::kMetadataBytes) {
    fail("{} bytes are past the limit of {} MiB", text.size(), limits::kMetadataBytes >> 20);
  }
  return Parser(text).whole();
}

std::optional<Literal> metadata_literal(const std::map<std::string, std::string>& metadata,
                                        const std::string& key) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) return std::nullopt;
  return with_context(fmt::format("metadata \"{}\"", key),
                      [&] { return parse_literal(found->second); });
}

}  // namespace foveal
