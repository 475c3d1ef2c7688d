#include "pipeline/results/vector_file.h"

#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/file.h"
#include "formats/npy.h"

namespace foveal::results {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRowsMember = R"(,"rows":[)";
/// Of npy_header() for a matrix.
constexpr std::size_t kHeaderBytes = 128;

struct RowRange {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::vector<std::int64_t> bad;
};

/// Nothing for the line of a failure.
std::optional<RowRange> rows_in(std::string_view line) {
  const std::size_t member = line.rfind(kRowsMember);
  if (member == std::string_view::npos) return std::nullopt;
  const auto json = nlohmann::json::parse(fmt::format("{{{}", line.substr(member + 1)));
  return RowRange{json.at("rows").at(0), json.at("rows").at(1), json.at("bad")};
}

/// The members for these rows, when they start at `first`.
std::string members_at(std::int64_t first, RowRange rows) {
  for (std::int64_t& row : rows.bad) row += first - rows.begin;
  return fmt::format(R"({}{},{}],"bad":[{}])", kRowsMember, first, first + rows.end - rows.begin,
                     fmt::join(rows.bad, ","));
}

}  // namespace

VectorFile::VectorFile(fs::path path, std::function<std::int64_t()> dimension)
    : path_(std::move(path)), dimension_(std::move(dimension)) {}

std::size_t VectorFile::offset_of(std::int64_t row) const {
  return kHeaderBytes + (row == 0 ? 0 : row * dimension_() * sizeof(float));
}

void VectorFile::write_header(const fs::path& file, std::int64_t rows) const {
  std::fstream start(file, std::ios::in | std::ios::out | std::ios::binary);
  if (!(start << npy_header(DType::f32, {rows, dimension_()}) << std::flush)) {
    fail_io(path_, "write");
  }
}

bool VectorFile::resume(std::string_view line, bool complete) {
  if (earlier_.empty()) {
    earlier_ = complete ? path_ : growing();
    earlier_size_ = size_of_file(earlier_);
  }
  const std::optional<RowRange> rows = rows_in(line);
  if (!rows) return true;
  if (rows->begin != rows_ || offset_of(rows->end) > earlier_size_) return false;
  rows_ = rows->end;
  return true;
}

bool VectorFile::copy_earlier(const fs::path& to) {
  const std::size_t size = size_of_file(growing());
  if (size <= kHeaderBytes) return false;
  const auto rows =
      static_cast<std::int64_t>((size - kHeaderBytes) / (offset_of(1) - kHeaderBytes));
  copy_whole(growing(), to);
  AppendFile(to).truncate(offset_of(rows));
  write_header(to, rows);
  return true;
}

void VectorFile::open() {
  if (file_) return;
  current_ = growing();
  if (rows_ > 0 && earlier_ == path_) copy_whole(path_, current_);
  file_.emplace(current_).truncate(offset_of(rows_));
}

void VectorFile::append(const Result& result, std::string& json) {
  const Tensor& vectors = result["vectors"];
  const auto valid = result["valid"].values<const bool>();
  RowRange rows{.end = std::ssize(valid)};
  for (std::int64_t row = 0; row < rows.end; ++row) {
    if (!valid[row]) rows.bad.push_back(row);
  }
  bad_boxes_ += rows.bad.size();
  open();
  file_->append({static_cast<const char*>(vectors.data()), vectors.bytes()});
  json += members_at(rows_, std::move(rows));
  rows_ += std::ssize(valid);
}

void VectorFile::move_rows(std::string& line, const fs::path& scratch) {
  if (current_ != scratch) {
    unordered_.open(std::exchange(current_, scratch), std::ios::binary);
    file_.emplace(scratch).truncate(kHeaderBytes);
    rows_ = 0;
  }
  const std::optional<RowRange> rows = rows_in(line);
  if (!rows) return;
  std::string bytes(offset_of(rows->end) - offset_of(rows->begin), '\0');
  unordered_.seekg(static_cast<std::streamoff>(offset_of(rows->begin)));
  if (!unordered_.read(bytes.data(), std::ssize(bytes))) fail_io(growing(), "read");
  file_->append(bytes);
  line = line.substr(0, line.rfind(kRowsMember)) + members_at(rows_, *rows) + '}';
  rows_ += rows->end - rows->begin;
}

fs::path VectorFile::finish() {
  open();
  write_header(current_, rows_);
  file_->sync();
  return current_;
}

void VectorFile::discard() { remove_file(growing()); }

}  // namespace foveal::results
