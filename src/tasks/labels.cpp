#include "tasks/labels.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <initializer_list>
#include <optional>
#include <span>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "tasks/literal.h"

namespace foveal {
namespace {

using Kind = Literal::Kind;
using Labels = std::vector<std::string>;

constexpr std::size_t kMostLabels = std::size_t{1} << 20;
constexpr std::string_view kSeparators = ",;\t|";

/// An id that a table leaves out is its own name.
Labels from_literal(const Literal& names) {
  if (names.kind != Kind::list && names.kind != Kind::table)
    fail("expected a list or a table of names");
  Labels labels;
  for (std::size_t i = 0; i < names.items.size(); ++i) {
    std::size_t id = i;
    if (names.kind == Kind::table) {
      const std::string& key = names.keys[i];
      const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
      if (error != std::errc() || end != key.data() + key.size() || id >= kMostLabels) {
        fail("\"{}\" is not a class id from 0 to {}", printable(key), kMostLabels - 1);
      }
    }
    const Literal& name = names.items[i];
    if (name.kind != Kind::text && name.kind != Kind::number)
      fail("the name of class {} is not text", id);
    while (labels.size() <= id) labels.push_back(std::to_string(labels.size()));
    labels[id] = name.kind == Kind::text ? name.text : fmt::format("{}", name.number);
  }
  return labels;
}

std::string unquoted(std::string_view text) {
  text = trim(text);
  const char quote = text.empty() ? '\0' : text.front();
  if (text.size() < 2 || (quote != '"' && quote != '\'') || text.back() != quote)
    return std::string(text);
  // CSV and YAML both double a quote inside quotes.
  std::string name;
  for (std::size_t at = 1; at + 1 < text.size(); ++at) {
    name += text[at];
    if (text[at] == quote && text[at + 1] == quote) ++at;
  }
  return name;
}

std::string without_trailing_separators(std::string_view text) {
  return unquoted(text.substr(0, text.find_last_not_of(kSeparators) + 1));
}

/// The cells of one line, at the first kind of separator that it has.
Labels split(std::string_view line) {
  Labels cells;
  std::optional<char> separator;
  bool in_quotes = false;
  std::size_t start = 0;
  for (std::size_t at = 0; at < line.size(); ++at) {
    if (line[at] == '"') in_quotes = !in_quotes;
    if (in_quotes || kSeparators.find(line[at]) == std::string_view::npos) continue;
    if (line[at] != separator.value_or(line[at])) continue;
    separator = line[at];
    cells.push_back(unquoted(line.substr(start, at - start)));
    start = at + 1;
  }
  cells.push_back(unquoted(line.substr(start)));
  return cells;
}

Labels names_on(std::string_view line) {
  Labels names = split(line);
  std::erase(names, "");
  return names;
}

struct Numbered {
  std::size_t id = 0;
  std::string name;
};

/// "3 car", "3: car" or "3,car".
std::optional<Numbered> as_numbered(std::string_view line) {
  const std::size_t quote = line.starts_with('"') ? 1 : 0;
  Numbered result;
  const auto [end, error] =
      std::from_chars(line.data() + quote, line.data() + line.size(), result.id);
  std::string_view rest = line.substr(end - line.data());
  if (error != std::errc() || (quote == 1 && !rest.starts_with('"'))) return std::nullopt;
  rest.remove_prefix(quote);
  const std::size_t start = rest.find_first_not_of(" :,;\t|");
  if (start == 0 || start == std::string_view::npos) return std::nullopt;
  result.name = without_trailing_separators(rest.substr(start));
  return result;
}

/// `entries` came from `lines`, and their ids start at 0 or 1.
Labels in_order(std::vector<Numbered> entries, std::span<const Line> lines) {
  const std::size_t first =
      std::min<std::size_t>(std::ranges::min(entries, {}, &Numbered::id).id, 1);
  Labels labels(entries.size());
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const std::size_t slot = entries[i].id - first;
    if (slot >= labels.size() || !labels[slot].empty()) {
      fail(
          "line {}: id {} is repeated or leaves a gap among {} labels; if the numbers belong to "
          "the names, put each name in quotes",
          lines[i].number, entries[i].id, labels.size());
    }
    labels[slot] = std::move(entries[i].name);
  }
  return labels;
}

/// Nothing unless the lines, after a heading if there is one, start with ids from 0 or 1.
std::optional<Labels> from_numbered_lines(std::span<const Line> lines) {
  const bool has_heading = lines.size() > 2 && !as_numbered(lines[0].text);
  if (has_heading) lines = lines.subspan(1);
  std::vector<Numbered> entries;
  for (const Line& line : lines) {
    std::optional<Numbered> entry = as_numbered(line.text);
    if (!entry) return std::nullopt;
    entries.push_back(std::move(*entry));
  }
  // Names such as "20 km/h" start with numbers too.
  if (std::ranges::min(entries, {}, &Numbered::id).id > 1) return std::nullopt;
  return in_order(std::move(entries), lines);
}

/// Nothing unless one of the first lines heads a table with a column of names.
std::optional<Labels> from_table(std::span<const Line> lines) {
  constexpr std::size_t kTitleLines = 4;
  for (std::size_t top = 0; top + 1 < lines.size() && top < kTitleLines; ++top) {
    Labels heading = split(lines[top].text);
    for (std::string& cell : heading) {
      std::ranges::transform(cell, cell.begin(),
                             [](unsigned char letter) { return std::tolower(letter); });
    }
    const auto column = [&](std::initializer_list<std::string_view> titles) {
      return static_cast<std::size_t>(std::ranges::find_first_of(heading, titles) -
                                      heading.begin());
    };
    const std::size_t name = column({"name", "label", "class_name", "display_name"});
    const std::size_t id = column({"id", "index", "class_id", "class"});
    if (name == heading.size() || id == heading.size()) continue;

    std::vector<Numbered> entries;
    for (const Line& line : lines.subspan(top + 1)) {
      const Labels cells = split(line.text);
      const bool whole = cells.size() > std::max(name, id) && !cells[name].empty();
      const std::optional<Numbered> entry = whole ? as_numbered(cells[id] + " name") : std::nullopt;
      if (!entry) fail("line {}: expected a whole number for the id, and a name", line.number);
      entries.push_back({entry->id, cells[name]});
    }
    return in_order(std::move(entries), lines.subspan(top + 1));
  }
  return std::nullopt;
}

Labels from_lines(std::span<const Line> lines) {
  if (lines.empty()) return {};
  if (std::optional<Labels> table = from_table(lines)) return std::move(*table);
  if (std::optional<Labels> numbered = from_numbered_lines(lines)) return std::move(*numbered);
  if (lines.size() == 1) return names_on(lines[0].text);
  Labels labels;
  labels.reserve(lines.size());
  for (const Line& line : lines) {
    labels.push_back(without_trailing_separators(line.text));
  }
  return labels;
}

/// The `names:` of an Ultralytics data file, which is the first of `lines`.
Labels from_yaml(std::span<const Line> lines) {
  const auto without_comment = [](std::string_view text) {
    return trim(text.substr(0, text.find(" #")));
  };
  std::string flow(without_comment(lines[0].text.substr(lines[0].text.find(':') + 1)));
  std::vector<Line> items;
  for (const Line& line : lines.subspan(1)) {
    if (line.text.starts_with('#')) continue;
    const std::string_view text = without_comment(line.text);
    if (!flow.empty()) {
      if (flow.ends_with(']') || flow.ends_with('}')) break;
      flow += text;
    } else if (text.starts_with("- ") || as_numbered(text)) {
      items.push_back({line.number, text.substr(text.starts_with("- ") ? 2 : 0)});
    } else {
      break;
    }
  }
  if (flow.empty()) return from_lines(items);
  if (flow.starts_with('[') && flow.find_first_of("'\"") == std::string::npos) {
    return names_on(std::string_view(flow).substr(1, flow.size() - 2));
  }
  return from_literal(parse_literal(flow));
}

Labels find_labels(std::string_view text) {
  const std::string_view whole = trim(text);
  if (whole.starts_with('{') || (whole.starts_with('[') && whole.ends_with(']'))) {
    const Literal value = parse_literal(whole);
    const Literal* inner = value.find("id2label");
    if (inner == nullptr) inner = value.find("names");
    return from_literal(inner != nullptr ? *inner : value);
  }
  std::vector<Line> lines = lines_of(text);
  const auto names =
      std::ranges::find_if(lines, [](const Line& line) { return line.text.starts_with("names:"); });
  if (names != lines.end()) return from_yaml({names, lines.end()});
  std::erase_if(lines, [](const Line& line) {
    return line.text.starts_with("# ") ||
           line.text.find_first_not_of(",;\t ") == std::string_view::npos;
  });
  return from_lines(lines);
}

}  // namespace

Labels parse_labels(std::string_view text) {
  Labels labels = find_labels(text);
  if (labels.empty()) fail("holds no labels");
  return labels;
}

Labels read_labels(const std::filesystem::path& path) {
  const std::string text = read_text(path);
  return with_context(path.string(), [&] { return parse_labels(text); });
}

Labels metadata_labels(const std::map<std::string, std::string>& metadata) {
  const std::optional<Literal> names = metadata_literal(metadata, "names");
  if (!names || names->kind == Kind::none) return {};
  return with_context("metadata \"names\"", [&] { return from_literal(*names); });
}

Labels config_labels(const std::filesystem::path& model) {
  std::filesystem::path folder = model.parent_path();
  std::error_code ignored;
  if (folder.filename() == "onnx" && !exists(folder / "config.json", ignored))
    folder = folder.parent_path();
  const std::filesystem::path path = folder / "config.json";
  if (!is_regular_file(path, ignored)) return {};
  try {
    const Literal config = parse_literal(read_text(path));
    const Literal* names = config.find("id2label");
    return names != nullptr ? from_literal(*names) : Labels{};
  } catch (const Error& error) {
    // Nobody asked for this file, and it may belong to something else.
    log(LogLevel::warning, "{} gives no labels: {}", path.string(), error.what());
    return {};
  }
}

}  // namespace foveal
