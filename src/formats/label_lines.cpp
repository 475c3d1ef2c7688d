// Label files that are plain text or CSV.
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <span>

#include "core/error.h"
#include "core/text.h"
#include "formats/csv.h"
#include "formats/labels.h"
#include "formats/yaml.h"

namespace foveal {
namespace {

using CsvRows = std::span<const CsvRow>;

constexpr std::string_view kSeparators = ",;\t|";

// Columns' titles as column_key() gives them, the most specific first.
constexpr auto kIdTitles = std::to_array<std::string_view>(
    {"classid", "categoryid", "labelid", "id", "classindex", "classidx", "labelindex", "labelidx"});
/// These hold ids only if they hold numbers.
constexpr auto kPossibleIdTitles =
    std::to_array<std::string_view>({"class", "label", "category", "index", "idx", "number", "no"});
/// A data frame's index, and the same after it was read and saved again.
constexpr auto kIndexTitles = std::to_array<std::string_view>({"", "unnamed0"});
constexpr auto kNameTitles = std::to_array<std::string_view>(
    {"name", "classname", "categoryname", "displayname", "labelname", "label", "class", "category",
     "names", "labels", "classes"});

template <class Body>
void at_line(const CsvRow& row, Body body) {
  with_context(fmt::format("line {}", row.line), body);
}

bool holds_id(const CsvRow& row, std::size_t column) {
  return column < row.cells.size() && is_whole_number(row.cells[column]);
}

bool have_equal_widths(CsvRows rows) {
  return std::ranges::all_of(
      rows, [&](const CsvRow& row) { return row.cells.size() == rows[0].cells.size(); });
}

/// Without `id`, the rows are in the classes' order.
Labels from_columns(CsvRows rows, std::optional<std::size_t> id, std::size_t name) {
  Labels labels;
  for (const CsvRow& row : rows) {
    if (row.is_comment()) continue;
    at_line(row, [&] {
      if (row.cells.size() <= std::max(name, id.value_or(0)) || row.cells[name].empty()) {
        fail("expected {}a name", id ? "an id and " : "");
      }
      id ? labels.set(row.cells[*id], row.cells[name]) : labels.names.push_back(row.cells[name]);
    });
  }
  return labels;
}

/// Nothing unless `header` names a column of ids or of names.
std::optional<Labels> from_headed_table(const CsvRow& header, CsvRows rows) {
  if (header.cells.size() < 2 || std::ranges::any_of(header.cells, is_whole_number)) return {};
  std::vector<std::string> keys(header.cells.size());
  std::ranges::transform(header.cells, keys.begin(), column_key);
  const auto find = [&](std::span<const std::string_view> titles, auto fits) {
    for (const std::string_view title : titles) {
      const std::size_t column = std::ranges::find(keys, title) - keys.begin();
      if (column < keys.size() && fits(column)) return std::optional(column);
    }
    return std::optional<std::size_t>();
  };
  const auto has_numbers = [&](std::size_t column) { return holds_id(rows[0], column); };
  auto id = find(kIdTitles, [](std::size_t) { return true; });
  if (!id) id = find(kPossibleIdTitles, has_numbers);
  const bool names_ids = id.has_value();
  if (!id) id = find(kIndexTitles, has_numbers);
  const auto name = find(kNameTitles, [&](std::size_t column) { return column != id; });
  if (!name || (!id && !have_equal_widths(rows))) return std::nullopt;
  for (std::size_t column = 0; !names_ids && column < keys.size(); ++column) {
    if (column != name && has_numbers(column) &&
        std::ranges::count(kIndexTitles, keys[column]) == 0) {
      fail("line {}: cannot tell whether the column \"{}\" holds ids; call it id, or remove it",
           header.line, printable(header.cells[column]));
    }
  }
  for (const CsvRow& row : rows) {
    if (row.cells.size() <= keys.size() || row.is_comment()) continue;
    fail("line {}: has {} columns, but the header has {}; put the name in quotes", row.line,
         row.cells.size(), keys.size());
  }
  return from_columns(rows, id, *name);
}

/// Nothing unless the rows have the same columns, and one of those is all whole numbers.
std::optional<Labels> from_bare_table(CsvRows rows) {
  const std::size_t width = rows[0].cells.size();
  if (width < 2 || !have_equal_widths(rows)) return std::nullopt;
  std::vector<std::size_t> numbers;
  std::vector<std::size_t> words;
  for (std::size_t column = 0; column < width; ++column) {
    const auto holds = [&](const CsvRow& row) { return holds_id(row, column); };
    (std::ranges::all_of(rows, holds) ? numbers : words).push_back(column);
  }
  if (numbers.empty()) return std::nullopt;
  if (width == 2) return from_columns(rows, numbers[0], 1 - numbers[0]);
  if (words.size() == 1 && numbers[0] == 0) return from_columns(rows, 0, words[0]);
  fail(
      "line {}: cannot tell which of the {} columns are the id and the name; add a header with "
      "id and name",
      rows[0].line, width);
}

/// `text` without the separators after it, and without quotes that enclose it.
std::string bare_name(std::string_view text) {
  text = trim(text.substr(0, text.find_last_not_of(kSeparators) + 1));
  if (text.size() > 2 && text.starts_with('\'') && text.ends_with('\'')) {
    return std::string(text.substr(1, text.size() - 2));
  }
  const std::optional<CsvRow> row = CsvReader(text).next();
  return row && row->cells.size() == 1 ? row->cells[0] : std::string(text);
}

/// "3 car", "3: car", "3 - car" or "3,car".
struct NumberedLine {
  std::string_view id;
  std::string name;
  /// Only spaces follow the number, which may then be part of the name, as in "20 km/h".
  bool doubtful = false;
};

std::optional<NumberedLine> as_numbered(const CsvRow& row) {
  const std::string_view id = row.text.substr(0, row.text.find_first_not_of("0123456789"));
  const std::size_t start = row.text.substr(id.size()).starts_with(" - ")
                                ? id.size() + 3
                                : row.text.find_first_not_of(" :=,;\t|", id.size());
  if (id.empty() || start == id.size() || start == std::string_view::npos) return std::nullopt;
  const std::string_view gap = row.text.substr(id.size(), start - id.size());
  const std::string_view rest = row.text.substr(start);
  NumberedLine line{id, bare_name(rest), gap.find_first_not_of(' ') == std::string_view::npos};
  // "16:9" and "18 - 25" are names too.
  if ((gap == ":" || gap == " - ") && is_whole_number(rest)) return std::nullopt;
  if (gap.find(':') != std::string_view::npos && (rest[0] == '"' || rest[0] == '\'')) {
    // A line out of a YAML or Python table, with its escapes, comma and comment.
    at_line(row, [&] {
      const Json list = parse_literal(fmt::format("[{}\n]", rest));
      if (list.size() != 1 || !list[0].is_string()) fail("expected one name");
      line.name = list[0].get<std::string>();
    });
  }
  return line;
}

/// Nothing unless each row starts with a number that is its id.
std::optional<Labels> from_numbered_lines(CsvRows rows) {
  std::vector<NumberedLine> lines;
  std::set<std::string> names;
  for (const CsvRow& row : rows) {
    std::optional<NumberedLine> line = as_numbered(row);
    if (!line) return std::nullopt;
    names.insert(line->name);
    lines.push_back(std::move(*line));
  }
  const auto has_id = [&](std::string_view digit) {
    return std::ranges::any_of(lines, [&](const NumberedLine& line) {
      return line.id.substr(std::min(line.id.find_first_not_of('0'), line.id.size() - 1)) == digit;
    });
  };
  if (std::ranges::all_of(lines, &NumberedLine::doubtful)) {
    // "1 star, 2 star" and "20 km/h, 30 mph" are names.
    if ((names.size() == 1 && lines.size() > 1) || (!has_id("0") && !has_id("1"))) return {};
    // Long lists repeat a few names, such as ImageNet's "crane" and COCO's "N/A".
    if (names.size() * 8 < lines.size() * 7) {
      fail(
          "line {}: cannot tell whether the number in \"{}\" is an id; put each name in quotes, "
          "or a colon after each id",
          rows[0].line, printable(rows[0].text));
    }
  }
  Labels labels;
  for (std::size_t index = 0; index < rows.size(); ++index) {
    at_line(rows[index], [&] { labels.set(lines[index].id, lines[index].name); });
  }
  return labels;
}

/// One bad row must not turn the ids of the others into parts of their names.
void refuse_damaged_table(CsvRows rows) {
  const auto has_id = [](const CsvRow& row) {
    const std::optional<NumberedLine> line = as_numbered(row);
    return (line && !line->doubtful) || (row.cells.size() == 2 && holds_id(row, 1));
  };
  const auto odd = std::ranges::find_if_not(rows, has_id);
  if (odd != rows.end() && std::ranges::count_if(rows, has_id) * 2 > std::ssize(rows)) {
    fail(R"(line {}: "{}" is not an id and a name, as most lines are)", odd->line,
         printable(odd->text));
  }
}

/// "car 2", "bus 0", "van 1" may be names with ids. "level 2", "level 0", "level 1" are names.
void refuse_trailing_ids(CsvRows rows) {
  std::set<std::string_view> names;
  std::set<std::string_view> numbers;
  for (const CsvRow& row : rows) {
    const std::size_t gap = row.text.find_last_of(" :=");
    if (gap == std::string_view::npos || is_whole_number(row.text.substr(0, gap))) return;
    names.insert(row.text.substr(0, gap));
    numbers.insert(row.text.substr(gap + 1));
  }
  const std::size_t first = numbers.contains("0") ? 0 : 1;
  for (std::size_t id = first; id < first + rows.size(); ++id) {
    if (!numbers.contains(std::to_string(id))) return;
  }
  if (names.size() < rows.size()) return;
  fail(
      "line {}: cannot tell whether the number in \"{}\" is an id; put each name in quotes, or a "
      "comma before each id",
      rows[0].line, printable(rows[0].text));
}

/// The row "0,1" may also give class 0 the name "1", unless a later row names that class.
bool has_numbered_header(CsvRows rows) {
  const auto names_class_zero = [](const CsvRow& row) {
    return std::ranges::count(row.cells, "0") > 0 &&
           !std::ranges::all_of(row.cells, is_whole_number);
  };
  return rows.size() > 1 && rows[0].cells.size() == 2 && rows[0].is_numbered_header() &&
         (rows[0].cells[0].empty() || std::ranges::any_of(rows, names_class_zero));
}

/// A word such as "name", or the "0" that pandas writes above a column that has no name.
bool may_start_with_title(CsvRows rows) {
  const std::string_view first = rows[0].text;
  const auto is_number = [](const CsvRow& row) { return is_whole_number(bare_name(row.text)); };
  if (first == "0") return std::ranges::none_of(rows.subspan(1), is_number);
  return !first.starts_with('"') && !first.starts_with('\'') &&
         std::ranges::count(kNameTitles, column_key(first)) > 0;
}

/// Other tools' label files, whose lines would pass for names.
void refuse_other_formats(CsvRows rows) {
  for (const CsvRow& row : rows) {
    const std::string_view text = row.text;
    const std::size_t sign = text.find_first_of("{=");
    const std::string_view key = sign == std::string_view::npos ? "" : trim(text.substr(0, sign));
    std::string_view format;
    if (key == "item") format = "a TensorFlow label map";
    if (key == "names") format = "a Darknet data file, or code";
    if (text.starts_with('<') && text.find("</") != std::string_view::npos) format = "XML";
    if (text.starts_with("# label:color_rgb")) format = "a CVAT label map";
    if (format.empty()) continue;
    fail("line {}: this is {}; give a name a line, or a table of ids and names", row.line, format);
  }
}

Labels from_one_line(const CsvRow& row) {
  // As in "CLASSES = ['a', 'b']".
  const auto is_bracketed = [&](char open, char close) {
    return row.text.ends_with(close) &&
           std::ranges::count(row.cells[0], open) > std::ranges::count(row.cells[0], close);
  };
  if (row.cells.size() > 1 && (is_bracketed('[', ']') || is_bracketed('(', ')'))) {
    fail("line {}: expected only the list, or \"names:\" before it", row.line);
  }
  Labels labels;
  for (const std::string& cell : row.cells) {
    if (!cell.empty()) labels.names.push_back(cell.starts_with('\'') ? bare_name(cell) : cell);
  }
  return labels;
}

}  // namespace

Labels parse_label_lines(std::string_view text) {
  std::vector<CsvRow> rows;
  CsvReader reader(text);
  while (std::optional<CsvRow> row = reader.next()) rows.push_back(std::move(*row));

  refuse_other_formats(rows);
  if (has_numbered_header(rows)) rows.erase(rows.begin());

  // A title may stand above a header, and a header may be a comment.
  constexpr std::size_t kTitleRows = 8;
  for (std::size_t top = 0; top + 1 < rows.size() && top < kTitleRows; ++top) {
    if (auto labels = from_headed_table(rows[top], CsvRows(rows).subspan(top + 1))) return *labels;
  }
  std::erase_if(rows, [](const CsvRow& row) { return row.is_comment(); });
  if (rows.empty()) return {};
  if (rows.size() == 1 &&
      (rows[0].cells.size() > 2 || holds_id(rows[0], 1) || !as_numbered(rows[0])))
    return from_one_line(rows[0]);

  const bool has_title = rows.size() > 2 && !as_numbered(rows[0]) &&
                         std::ranges::none_of(rows[0].cells, is_whole_number);
  const CsvRows body = CsvRows(rows).subspan(has_title ? 1 : 0);
  std::optional<Labels> table = from_bare_table(body);
  if (!table) table = from_numbered_lines(body);
  if (table) {
    const auto is_id = [](const std::string& cell) { return column_key(cell).ends_with("id"); };
    if (has_title && table->names[0].empty() && std::ranges::none_of(rows[0].cells, is_id)) {
      fail(R"(line {}: "{}" may be a title, or class 0 without its id; remove it, or number it)",
           rows[0].line, printable(rows[0].text));
    }
    return *table;
  }
  refuse_damaged_table(rows);
  refuse_trailing_ids(rows);
  Labels labels;
  labels.may_have_title = may_start_with_title(rows);
  for (const CsvRow& row : rows) labels.names.push_back(bare_name(row.text));
  return labels;
}

}  // namespace foveal
