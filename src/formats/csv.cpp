#include "formats/csv.h"

#include <algorithm>
#include <array>
#include <map>

#include "core/text.h"

namespace foveal {

bool CsvRow::is_numbered_header() const {
  const std::size_t first = cells[0].empty() ? 1 : 0;
  for (std::size_t column = first; column < cells.size(); ++column) {
    if (cells[column] != std::to_string(column - first)) return false;
  }
  return cells.size() > 1;
}

CsvReader::CsvReader(std::string_view text, Spaces spaces) : rest_(text) {
  if (text.size() >= 6 && text.starts_with("sep=") && text[4] != '\n' && text[5] == '\n') {
    separator_ = text[4];
    rest_.remove_prefix(6);
    ++line_;
  } else {
    separator_ = likeliest_separator(spaces);
  }
}

char CsvReader::likeliest_separator(Spaces spaces) const {
  constexpr int kSampleRows = 100;
  char best = ',';
  int most = 0;
  // A tie goes to the earlier, since commas also stand in names and numbers.
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    if (separator == ' ' && spaces == Spaces::are_text) break;
    CsvReader trial = *this;
    trial.separator_ = separator;
    std::map<std::size_t, int> rows_by_width;
    for (int count = 0; count < kSampleRows; ++count) {
      const std::optional<CsvRow> row = trial.next();
      if (!row) break;
      // Titles have spaces too, and so has "1, 2, 3".
      const bool is_prose =
          separator == ' ' &&
          (row->cells.size() < 4 || row->text.find_first_of("\t;|,") != std::string_view::npos);
      if (row->is_comment() || row->cells.size() < 2 || is_prose) continue;
      if (const int alike = ++rows_by_width[row->cells.size()]; alike > most) {
        most = alike;
        best = separator;
      }
    }
  }
  return best;
}

std::optional<CsvRow> CsvReader::next() {
  while (!rest_.empty()) {
    const std::string_view start = rest_;
    CsvRow row{.line = line_};
    for (bool more = true; more;) {
      std::string cell = take_cell();
      if (separator_ != ' ' || !cell.empty()) row.cells.push_back(std::move(cell));
      more = rest_.starts_with(separator_);
      if (!rest_.empty()) rest_.remove_prefix(1);
    }
    const std::string_view whole = start.substr(0, start.size() - rest_.size());
    line_ += std::ranges::count(whole, '\n');
    row.text = trim(whole);
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    if (!row.cells.empty()) return row;
  }
  return std::nullopt;
}

std::string CsvReader::take_cell() {
  if (std::optional<std::string> quoted = take_quoted_cell()) return std::move(*quoted);
  const std::array ends{separator_, '\n'};
  const std::string_view cell = rest_.substr(0, rest_.find_first_of(ends.data(), 0, ends.size()));
  rest_.remove_prefix(cell.size());
  return std::string(trim(cell));
}

/// Nothing unless quotes enclose the whole cell. Any other quote is text, as in 12" pizza.
std::optional<std::string> CsvReader::take_quoted_cell() {
  const auto skip_padding = [&](std::string_view& text) {
    while (separator_ != ' ' && text.starts_with(' ')) text.remove_prefix(1);
  };
  std::string_view text = rest_;
  skip_padding(text);
  if (!text.starts_with('"')) return std::nullopt;
  std::string cell;
  while (true) {
    const std::size_t quote = text.find('"', 1);
    if (quote == std::string_view::npos) return std::nullopt;
    cell += text.substr(1, quote - 1);
    text.remove_prefix(quote + 1);
    if (!text.starts_with('"')) break;
    cell += '"';
  }
  skip_padding(text);
  if (!text.empty() && text[0] != separator_ && text[0] != '\n') return std::nullopt;
  rest_ = text;
  return std::string(trim(cell));
}

std::string column_key(std::string_view title) {
  std::string key = ascii_lower(title.substr(0, title.find_first_of("([")));
  std::erase_if(key, [](unsigned char c) {
    return c < 0x80 && (c < 'a' || c > 'z') && (c < '0' || c > '9');
  });
  for (std::size_t at = 0; (at = key.find("\u00A0")) != std::string::npos;) key.erase(at, 2);
  return key;
}

}  // namespace foveal
