#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "foveal/image.h"

namespace foveal {

/// Where a table keeps each part of a row.
struct BoxColumns {
  std::array<std::size_t, 4> box{};
  /// The last two of `box` are a width and a height.
  bool sized = false;
  std::optional<std::size_t> source;
  std::optional<std::size_t> frame;
  /// `source` is called "name", so it may hold classes or people instead of images.
  bool doubtful_source = false;
  /// The layout is MOTChallenge's, whose frames count from 1.
  bool mot = false;
  /// The table has only the four columns of a box, as have a JSON list and an array.
  bool bare = true;
  /// Empty if there is no header.
  std::vector<std::string> titles;

  /// Nothing unless `titles` name the four columns of a box.
  static std::optional<BoxColumns> named(const std::vector<std::string>& titles);
  /// For a table with no header. Throws InvalidInput unless the row has a known layout.
  static BoxColumns of_row(const std::vector<std::string>& cells);
  /// Titles alone do not settle the source: "name" may hold files, and "source" an annotator.
  void find_source(const std::vector<std::string>& first_row);

  /// The columns that are not read, but whose titles say that they tell images or frames apart.
  std::vector<std::size_t> unread_places() const;
  /// The angle of a rotated box, if there is such a column.
  std::optional<std::size_t> angle() const;

  /// `the column "file"` or `column 1`, for messages.
  std::string describe(std::size_t column) const;
  /// The titles of the columns that are not read.
  std::vector<std::string> unused() const;

 private:
  bool is_read(std::size_t column) const;
};

struct BoxRow {
  /// Empty if the table has no such column.
  std::string source;
  /// As written.
  std::optional<std::int64_t> frame;
  Box box;
};

struct BoxTable {
  BoxColumns columns;
  std::vector<BoxRow> rows;
};

/// A table of boxes as people save one: any common separator, with or without a header. Throws
/// InvalidInput, naming the line, for a table that could be read in two ways.
BoxTable parse_box_table(std::string_view text);

/// A cell's number, with a decimal point or comma.
std::optional<double> number_in(std::string cell);

/// Whether the box is so small, and so near the origin, that it must be in fractions of the image.
inline bool is_in_fractions(const Box& box) {
  const auto within = [](float value, float low, float high) {
    return value > low && value <= high;
  };
  return box.x1 > -1 && within(box.y1, -1, 1) && within(box.x2, 0, 2) && within(box.y2, 0, 2);
}

}  // namespace foveal
