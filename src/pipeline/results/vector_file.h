#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/append_file.h"
#include "foveal/result.h"

namespace foveal::results {

/// An array of vectors while it grows, and the members "rows" and "bad" that tie JSON lines to it.
/// Rows are written before the line that names them.
class VectorFile {
 public:
  /// `path` is the finished array's. The length of a vector is asked for only when it is needed,
  /// since the answer may build the model.
  VectorFile(std::filesystem::path path, std::function<std::int64_t()> dimension);

  const std::filesystem::path& path() const { return path_; }
  /// Where the run's files are until it is complete.
  std::filesystem::path folder() const { return path_.string() + ".partial"; }
  std::int64_t rows() const { return rows_; }
  /// Of the rows that append() took, those whose box was not valid.
  std::size_t bad_boxes() const { return bad_boxes_; }

  /// For each line of an earlier run in turn: whether its rows are there to go on from.
  bool resume(std::string_view line, bool complete);
  /// Writes all the rows that an interrupted run left as an array. False if there are none.
  bool copy_earlier(const std::filesystem::path& to);
  void open();

  /// Appends an embedder's result, and the line's last members to `json`.
  void append(const Result& result, std::string& json);

  /// For lines that are being reordered: copies this one's rows to the end of a new array at
  /// `scratch`, and changes their numbers in it.
  void move_rows(std::string& line, const std::filesystem::path& scratch);
  /// Returns the file that holds the finished array.
  std::filesystem::path finish();
  /// Removes what is left of the run's files.
  void discard();

 private:
  std::filesystem::path growing() const { return folder() / ".foveal-vectors"; }
  std::size_t offset_of(std::int64_t row) const;
  void write_header(const std::filesystem::path& file, std::int64_t rows) const;

  std::filesystem::path path_;
  std::function<std::int64_t()> dimension_;
  /// The array that resume() goes on from, and its size.
  std::filesystem::path earlier_;
  std::size_t earlier_size_ = 0;
  /// The array that is being written, which is growing() until rows are moved.
  std::filesystem::path current_;
  std::optional<AppendFile> file_;
  std::int64_t rows_ = 0;
  std::size_t bad_boxes_ = 0;
  std::ifstream unordered_;
};

}  // namespace foveal::results
