#include "formats/box_table.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "formats/csv.h"
#include "foveal/unstable/syntax.h"

namespace foveal {
namespace {

/// "1,080" and "1.080" are each a whole number in one country and a fraction in the next.
bool may_group_thousands(const std::string& cell, char mark) {
  const std::size_t first = cell.find_first_of("0123456789");
  const std::size_t at = cell.find(mark);
  return at != std::string::npos && cell.size() - at == 4 && first < at && at - first <= 2 &&
         cell[first] != '0';
}

class TableReader {
 public:
  void add(CsvRow row) {
    const std::string line = fmt::format("line {}", row.line);
    if (has_index_) row.cells.erase(row.cells.begin());
    if (row.cells.empty() || !with_context(line, [&] { return holds_box(row); })) return;
    refuse_unknown_header();
    with_context(line, [&] {
      check_layout(row.cells);
      add_box(row);
      check_places(row);
    });
  }

  BoxTable finish() {
    refuse_unknown_header();
    if (const std::string& doubt = has_decimal_comma_ ? doubtful_point_ : doubtful_comma_;
        !doubt.empty()) {
      fail("{} could be thousands or a fraction: write it with no {}", doubt,
           has_decimal_comma_ ? "point" : "comma");
    }
    if (inverted_line_ != 0) {
      fail(
          "line {}: the box ends before it starts. If the columns are left, top, width, height, "
          "say so in a header",
          inverted_line_);
    }
    return {std::move(columns_), std::move(rows_)};
  }

 private:
  bool has_header() const { return !columns_.titles.empty(); }

  /// False for a comment, a title or the header, which it takes in.
  bool holds_box(const CsvRow& row) {
    const std::vector<std::string>& cells = row.cells;
    if (cells == columns_.titles) return false;
    const bool has_number = std::ranges::any_of(
        cells, [](const std::string& cell) { return number_in(cell).has_value(); });
    const bool is_first = rows_.empty() && !has_header();
    if (is_first && !has_index_ && row.is_numbered_header()) {
      has_index_ = cells[0].empty();
      return false;
    }
    if (is_first && !has_number) {
      if (std::optional<BoxColumns> named = BoxColumns::named(cells)) {
        columns_ = std::move(*named);
        return false;
      }
    }
    if (row.is_comment() || (row.text.starts_with('#') && !has_number)) return false;
    const bool is_title = is_first && (!has_number || (!number_in(cells[0]) && cells.size() < 5));
    // Unless a header follows, it may be a header of unknown names or a bad row.
    if (is_title && preamble_.line == 0 && (has_number || cells.size() >= 4)) preamble_ = row;
    return !is_title;
  }

  void refuse_unknown_header() const {
    if (has_header() || preamble_.line == 0) return;
    fail(
        "line {}: \"{}\" is neither a box nor a header with x1, y1, x2, y2 or left, top, width, "
        "height",
        preamble_.line, printable(preamble_.text.substr(0, 60)));
  }

  /// The first row of boxes settles what the header leaves open.
  void check_layout(const std::vector<std::string>& cells) {
    if (has_header() && cells.size() > columns_.titles.size()) {
      fail("has {} columns, but the header has {}", cells.size(), columns_.titles.size());
    }
    if (rows_.empty()) {
      if (has_header()) columns_.find_source(cells);
      if (!has_header()) columns_ = BoxColumns::of_row(cells);
      width_ = cells.size();
      places_ = columns_.unread_places();
      angle_ = columns_.angle();
    } else if (!has_header() && (columns_.mot ? cells.size() != width_
                                              : BoxColumns::of_row(cells).box != columns_.box)) {
      fail("its {} columns are not those of the first row", cells.size());
    }
  }

  /// Rows that go to one image must agree in a column such as "img_no" or "camera".
  void check_places(const CsvRow& row) {
    for (const std::size_t column : places_) {
      const std::string value = column < row.cells.size() ? row.cells[column] : "";
      const BoxRow& read = rows_.back();
      const bool has_source = columns_.source && !columns_.doubtful_source;
      const Place place =
          has_source ? Place{column, read.source, read.frame} : Place{column, "", {}};
      const std::string& first = first_values_.try_emplace(place, value).first->second;
      if (value == first) continue;
      if (columns_.doubtful_source) {
        // Only a real source can now tell the images apart.
        columns_.doubtful_source = false;
        places_ = columns_.unread_places();
        return;
      }
      fail(R"({} has both "{}" and "{}", so these boxes may be for different images or frames. )"
           "Say which in a column called source or frame, or remove it",
           columns_.describe(column), printable(first), printable(value));
    }
  }

  const std::string& cell(const CsvRow& row, std::size_t column) const {
    if (column >= row.cells.size() || row.cells[column].empty()) {
      fail("{} is empty", columns_.describe(column));
    }
    return row.cells[column];
  }

  double number(const CsvRow& row, std::size_t column) {
    const std::string& text = cell(row, column);
    const std::optional<double> value = number_in(text);
    if (!value) fail("\"{}\" is not a number, in {}", printable(text), columns_.describe(column));
    const bool by_comma = may_group_thousands(text, ',');
    has_decimal_comma_ |= !by_comma && text.find(',') != std::string::npos;
    std::string& doubt = by_comma ? doubtful_comma_ : doubtful_point_;
    if (doubt.empty() && (by_comma || may_group_thousands(text, '.'))) {
      doubt = fmt::format("line {}: \"{}\"", row.line, text);
    }
    return *value;
  }

  /// A table of both photos and videos leaves a photo's frame empty.
  std::optional<std::int64_t> frame(const CsvRow& row, std::size_t column) {
    if (columns_.source && (column >= row.cells.size() || row.cells[column].empty())) return {};
    const double value = number(row, column);
    if (!(value >= 0 && value < 0x1p53) || value != std::floor(value)) {
      fail("{} is not a frame's number, in {}", value, columns_.describe(column));
    }
    return static_cast<std::int64_t>(value);
  }

  void add_box(const CsvRow& row) {
    if (angle_ && *angle_ < row.cells.size() && number_in(row.cells[*angle_]).value_or(0) != 0) {
      fail("{} rotates the box: expected upright boxes", columns_.describe(*angle_));
    }
    std::array<float, 4> values{};
    for (std::size_t index = 0; index < values.size(); ++index) {
      values[index] = static_cast<float>(number(row, columns_.box[index]));
      if (columns_.sized && index >= 2) values[index] += values[index - 2];
    }
    BoxRow read{.box = {values[0], values[1], values[2], values[3]}};
    if (is_in_fractions(read.box)) {
      fail("the box is in fractions of the image, as in YOLO's labels: expected pixels");
    }
    if (!has_header() && !columns_.mot && (values[2] < values[0] || values[3] < values[1])) {
      if (inverted_line_ == 0) inverted_line_ = row.line;
    }
    if (columns_.source) read.source = cell(row, *columns_.source);
    if (columns_.frame) read.frame = frame(row, *columns_.frame);
    rows_.push_back(std::move(read));
  }

  BoxColumns columns_;
  /// The first column is a data frame's index, under a header of numbers.
  bool has_index_ = false;
  std::size_t width_ = 0;
  std::optional<std::size_t> angle_;
  std::vector<std::size_t> places_;
  /// A column of `places_`, and a row's source and frame.
  using Place = std::tuple<std::size_t, std::string, std::optional<std::int64_t>>;
  std::map<Place, std::string> first_values_;
  CsvRow preamble_;
  std::vector<BoxRow> rows_;
  /// The first number whose comma, or point, may group thousands, and its line.
  std::string doubtful_comma_;
  std::string doubtful_point_;
  bool has_decimal_comma_ = false;
  std::size_t inverted_line_ = 0;
};

}  // namespace

std::optional<double> number_in(std::string cell) {
  constexpr std::string_view kMinusSign = "\u2212";
  if (cell.starts_with(kMinusSign)) cell.replace(0, kMinusSign.size(), "-");
  if (cell.starts_with('+')) cell.erase(0, 1);
  std::ranges::replace(cell, ',', '.');
  return to_number<double>(cell);
}

BoxTable parse_box_table(std::string_view text) {
  TableReader reader;
  CsvReader rows(text, CsvReader::Spaces::may_separate);
  while (std::optional<CsvRow> row = rows.next()) reader.add(std::move(*row));
  return reader.finish();
}

}  // namespace foveal
