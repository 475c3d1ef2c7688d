#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace foveal {

struct CsvRow {
  /// Where the row starts, from 1.
  std::size_t line = 0;
  /// As written, but trimmed.
  std::string_view text;
  /// Trimmed and without their quotes. Empty cells at the end are left out.
  std::vector<std::string> cells;

  /// "#1" and "#DIV/0!" are not comments.
  bool is_comment() const { return text == "#" || text.starts_with("# "); }
  /// "0,1,2", or ",0,1,2" with an index: pandas' header for columns that have no names.
  bool is_numbered_header() const;
};

/// Reads RFC 4180's format, and what spreadsheets and scripts make of it. The separator is the one
/// that Excel's first line "sep=;" gives, or else whichever of tab, semicolon, bar and comma splits
/// the most lines alike.
class CsvReader {
 public:
  enum class Spaces : bool { are_text, may_separate };

  /// `text` is from decode_text(), and must outlive the rows.
  explicit CsvReader(std::string_view text, Spaces spaces = Spaces::are_text);

  /// The next row that has a cell.
  std::optional<CsvRow> next();

 private:
  char likeliest_separator(Spaces spaces) const;
  std::string take_cell();
  std::optional<std::string> take_quoted_cell();

  std::string_view rest_;
  std::size_t line_ = 1;
  char separator_ = ',';
};

/// A header's cell in lower case, without spaces, punctuation or a unit: "X_min (px)" is "xmin".
std::string column_key(std::string_view title);

}  // namespace foveal
