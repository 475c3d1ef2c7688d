#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <initializer_list>

#include "core/error.h"
#include "core/text.h"
#include "engine/syntax.h"
#include "tasks/box_file.h"

namespace foveal {
namespace {

using Cells = std::vector<std::string>;

/// The first of tab, semicolon, bar and comma that the line has outside quotes, else a space.
char separator_of(std::string_view line) {
  for (const char separator : {'\t', ';', '|', ','}) {
    bool quoted = false;
    for (const char c : line) {
      if (c == '"') quoted = !quoted;
      if (c == separator && !quoted) return separator;
    }
  }
  return ' ';
}

/// Without empty cells at the end.
Cells split(std::string_view line) {
  const char separator = separator_of(line);
  Cells cells(1);
  bool quoted = false;
  for (std::size_t at = 0; at < line.size(); ++at) {
    if (line[at] == '"' && !(quoted && line.substr(at).starts_with("\"\""))) {
      quoted = !quoted;
    } else if (line[at] != separator || quoted) {
      cells.back() += line[at];
      if (line[at] == '"') ++at;
    } else if (separator != ' ' || !cells.back().empty()) {
      cells.emplace_back();
    }
  }
  for (std::string& cell : cells) cell = std::string(trim(cell));
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

std::optional<float> number_in(std::string cell) {
  constexpr std::string_view kMinusSign = "\u2212";
  if (cell.starts_with(kMinusSign)) cell.replace(0, kMinusSign.size(), "-");
  if (cell.starts_with('+')) cell.erase(0, 1);
  std::ranges::replace(cell, ',', '.');
  float value = 0;
  const char* end = cell.data() + cell.size();
  const auto parsed = std::from_chars(cell.data(), end, value);
  return parsed.ec == std::errc{} && parsed.ptr == end ? std::optional(value) : std::nullopt;
}

/// "1,080" is a whole number in one country and a fraction in the next.
bool may_group_thousands(const std::string& cell) {
  const std::size_t first = cell.find_first_of("0123456789");
  const std::size_t comma = cell.find(',');
  return comma != std::string::npos && cell.size() - comma == 4 && first < comma &&
         comma - first <= 2 && cell[first] != '0';
}

struct Columns {
  std::array<std::size_t, 4> box{};
  /// The last two of `box` are a width and a height.
  bool sized = false;
  std::optional<std::size_t> source;
  std::optional<std::size_t> frame;
};

std::optional<Columns> columns_named(Cells names) {
  for (std::string& name : names) {
    name = name.substr(0, name.find_first_of("(["));  // A unit, as in "x1 (px)".
    std::erase_if(name, [](unsigned char c) { return std::isalnum(c) == 0; });
    for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  const auto find = [&](std::initializer_list<std::string_view> spellings) {
    std::optional<std::size_t> found;
    for (std::size_t index = 0; index < names.size(); ++index) {
      if (std::ranges::find(spellings, names[index]) == spellings.end()) continue;
      if (found)
        fail("the columns {} and {} both mean {}", *found + 1, index + 1, *spellings.begin());
      found = index;
    }
    return found;
  };
  const auto left = find({"x1", "xmin", "left", "x", "bbleft"});
  const auto top = find({"y1", "ymin", "top", "y", "bbtop"});
  auto across = find({"x2", "xmax", "right"});
  auto down = find({"y2", "ymax", "bottom"});
  // Beside corners, a width and a height are the image's.
  const bool sized = !across && !down;
  if (sized) {
    across = find({"width", "w", "bbwidth"});
    down = find({"height", "h", "bbheight"});
  }
  if (!left || !top || !across || !down) return std::nullopt;
  return Columns{{*left, *top, *across, *down},
                 sized,
                 find({"source", "file", "filename", "image", "path"}),
                 find({"frame"})};
}

/// Without a header: an optional file name, the corners, and then an optional score and class.
Columns columns_of_row(const Cells& cells) {
  const std::size_t first = number_in(cells[0]) ? 0 : 1;
  const std::size_t count = cells.size() - first;
  const float score = count > 4 ? number_in(cells[first + 4]).value_or(0) : 0;
  const bool names_a_file = first == 0 || cells[0].find('.') != std::string::npos;
  if (count < 4 || count > 6 || score < 0 || score > 1 || !names_a_file) {
    fail(
        "cannot tell which of the {} columns are the box: expected x1, y1, x2, y2, or a header "
        "that "
        "names those or left, top, width, height",
        cells.size());
  }
  return {{first, first + 1, first + 2, first + 3},
          false,
          first == 1 ? std::optional<std::size_t>(0) : std::nullopt};
}

class TableReader {
 public:
  void add(const Line& line) {
    const Cells cells = split(line.text);
    if (cells.empty() || cells == header_) return;
    const bool has_number = std::ranges::any_of(
        cells, [](const std::string& cell) { return number_in(cell).has_value(); });
    const bool is_first = rows_.empty() && header_.empty();
    if (is_first && !has_number) {
      if (const std::optional<Columns> named = columns_named(cells)) {
        columns_ = *named;
        header_ = cells;
        return;
      }
    }
    // "#DIV/0!" and "#1.jpg" start rows, not comments.
    if (line.text.starts_with("# ") || (line.text.starts_with('#') && !has_number)) return;
    if (is_first && (!has_number || (!number_in(cells[0]) && cells.size() < 5))) {
      // A title. Unless a header follows, it may be a header of unknown names or a bad row.
      if (preamble_.number == 0 && (has_number || cells.size() >= 4)) preamble_ = line;
      return;
    }
    if (header_.empty()) {
      columns_ = columns_of_row(cells);
    } else if (cells.size() > header_.size()) {
      fail("has {} columns, but the header has {}", cells.size(), header_.size());
    }
    add_row(cells, line);
  }

  std::vector<BoxRow> finish() {
    if (header_.empty() && preamble_.number != 0) {
      fail(
          "line {}: \"{}\" is neither a box nor a header with x1, y1, x2, y2 or left, top, width, "
          "height",
          preamble_.number, printable(preamble_.text.substr(0, 60)));
    }
    if (!ambiguous_.empty() && !has_decimal_comma_) {
      fail("{} could be thousands or a fraction: write it with no comma", ambiguous_);
    }
    const auto is_small = [](const BoxRow& row) {
      return row.box.y1 <= 1 && row.box.x2 <= 2 && row.box.y2 <= 2;
    };
    if (has_fraction_ && std::ranges::all_of(rows_, is_small)) {
      fail("the boxes are fractions of the image, as in YOLO's labels: expected pixels");
    }
    if (!inverted_.empty()) {
      fail(
          "{}: the box ends before it starts. If the columns are left, top, width, height, say so "
          "in a header",
          inverted_);
    }
    return std::move(rows_);
  }

 private:
  void add_row(const Cells& cells, const Line& line) {
    const auto cell = [&](std::size_t index) {
      if (index >= cells.size() || cells[index].empty()) fail("column {} is empty", index + 1);
      return cells[index];
    };
    std::array<float, 4> values{};
    for (std::size_t index = 0; index < values.size(); ++index) {
      const std::string text = cell(columns_.box[index]);
      const std::optional<float> value = number_in(text);
      if (!value) fail("\"{}\" is not a number", printable(text));
      if (!may_group_thousands(text)) {
        has_decimal_comma_ |= text.find(',') != std::string::npos;
      } else if (ambiguous_.empty()) {
        ambiguous_ = fmt::format("line {}: \"{}\"", line.number, text);
      }
      has_fraction_ |= std::isfinite(*value) && *value != std::floor(*value);
      values[index] = *value + (columns_.sized && index >= 2 ? values[index - 2] : 0);
    }
    if (header_.empty() && inverted_.empty() && (values[2] < values[0] || values[3] < values[1])) {
      inverted_ = fmt::format("line {}", line.number);
    }
    BoxRow row{.box = {values[0], values[1], values[2], values[3]}};
    if (columns_.source) row.source = cell(*columns_.source);
    if (columns_.frame) row.frame = parse_number<std::int64_t>(cell(*columns_.frame));
    rows_.push_back(std::move(row));
  }

  Cells header_;
  Columns columns_;
  Line preamble_;
  std::vector<BoxRow> rows_;
  /// Where the first of each doubt arose.
  std::string ambiguous_;
  std::string inverted_;
  bool has_decimal_comma_ = false;
  bool has_fraction_ = false;
};

}  // namespace

std::vector<BoxRow> parse_box_table(std::string_view text) {
  TableReader reader;
  for (Line line : lines_of(text)) {
    // Leading tabs are empty cells, such as the one above a data frame's index.
    while (line.text.data() > text.data() && line.text.data()[-1] == '\t') {
      line.text = {line.text.data() - 1, line.text.size() + 1};
    }
    with_context(fmt::format("line {}", line.number), [&] { reader.add(line); });
  }
  return reader.finish();
}

}  // namespace foveal
