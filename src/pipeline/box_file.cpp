#include "pipeline/box_file.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <span>

#include "core/convert.h"
#include "core/error.h"
#include "core/file.h"
#include "core/hash.h"
#include "core/limits.h"
#include "core/shape.h"
#include "core/text.h"
#include "formats/npy.h"
#include "foveal/engine.h"
#include "tasks/boxes.h"

namespace foveal {
namespace {

/// Null if there is none.
const Json& member_of(const Json& object, std::string_view key) {
  static const Json kNull;
  return object.contains(key) ? object[key] : kNull;
}

Box box_of(const Json& list) {
  if (!list.is_array() || list.size() != 4 || !std::ranges::all_of(list, &Json::is_number)) {
    fail("expected a box as [x1, y1, x2, y2]");
  }
  return {list[0].get<float>(), list[1].get<float>(), list[2].get<float>(), list[3].get<float>()};
}

std::optional<int> count_in(const Json& object, std::string_view key) {
  const Json& found = member_of(object, key);
  if (found.is_null()) return std::nullopt;
  const double value = found.is_number() ? found.get<double>() : -1;
  if (value < 0 || value >= 2e9 || value != std::floor(value)) fail("\"{}\" is not a count", key);
  return static_cast<int>(value);
}

}  // namespace

BoxFile BoxFile::read(const std::filesystem::path& path) {
  const std::string bytes = read_file(path, limits::kTextFileBytes);
  return with_context(path.string(), [&] { return parse(bytes, path); });
}

BoxFile BoxFile::parse(std::string_view bytes, const std::filesystem::path& path) {
  BoxFile file;
  file.origin_ = path.string();
  file.digest_ = content_hash(bytes);
  std::vector<Record> records = file.read_records(bytes);
  std::size_t fractions = 0;
  for (const Record& record : records) {
    file.box_count_ += record.entry.boxes.size();
    fractions += std::ranges::count_if(record.entry.boxes, is_in_fractions);
  }
  // A detector may well give one tiny box in a corner.
  if (fractions > 0 && (!file.lists_every_image_ || fractions * 2 > file.box_count_)) {
    fail("the boxes are in fractions of the image, as in YOLO's labels: expected pixels");
  }
  // No file that counts from 1 has a frame 0.
  const auto is_frame_zero = [](const Record& record) { return record.frame == 0; };
  if (file.columns_.mot && std::ranges::none_of(records, is_frame_zero)) file.first_frame_ = 1;
  // One box and nothing else can only be a region of every image. Several may be one for each.
  if (file.box_count_ == 1 && file.columns_.bare && !file.lists_every_image_) {
    records[0].source = "*";
  }
  if (file.columns_.doubtful_source) file.doubtful_records_ = records;
  file.index(std::move(records), path.parent_path());
  return file;
}

std::vector<BoxFile::Record> BoxFile::read_records(std::string_view bytes) {
  if (bytes.starts_with("\x93NUMPY")) return {{.entry = {boxes_in(box_rows(parse_npy(bytes)))}}};
  const std::string text = decode_text(bytes);
  const std::string_view content = trim(text);
  std::vector<Record> records;
  if (!content.starts_with('{') && !content.starts_with('[')) {
    BoxTable table = parse_box_table(text);
    columns_ = std::move(table.columns);
    for (BoxRow& row : table.rows)
      records.push_back({std::move(row.source), row.frame, {{row.box}}});
    return records;
  }

  // One value may take several lines, as jq prints it.
  if (content.starts_with('{') && !Json::accept(content)) {
    lists_every_image_ = true;
    for (const Line& line : lines_of(text)) {
      records.push_back(with_context(fmt::format("line {}", line.number),
                                     [&] { return record_of(parse_json(line.text)); }));
    }
    return records;
  }
  const Json value = parse_json(content);
  const bool is_one = value.is_object() || (!value.empty() && value[0].is_number());
  const std::span items =
      is_one ? std::span(&value, 1) : std::span(value.get_ref<const Json::array_t&>());
  lists_every_image_ = !items.empty() && items[0].is_object();
  for (const Json& item : items) {
    records.push_back(lists_every_image_ ? record_of(item) : Record{.entry = {{box_of(item)}}});
  }
  return records;
}

BoxFile::Record BoxFile::record_of(const Json& line) {
  const std::string source = scalar_text(member_of(line, "source")).value_or("");
  const Json& error = member_of(line, "error");
  const Json& found = member_of(line, line.contains("faces") ? "faces" : "detections");
  if (source.empty() || (error.is_null() && !found.is_array())) {
    fail(R"(expected a "source" and its "detections", as foveal detect writes them)");
  }
  Entry entry{.size = {count_in(line, "width").value_or(0), count_in(line, "height").value_or(0)}};
  if (found.is_array()) {
    for (const Json& item : found) entry.boxes.push_back(box_of(member_of(item, "box")));
  } else {
    entry.error = scalar_text(error).value_or("");
    if (entry.error.empty()) entry.error = "no reason given";
  }
  return {unescape_file_name(source), count_in(line, "frame"), std::move(entry)};
}

}  // namespace foveal
