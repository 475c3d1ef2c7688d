#include "tasks/box_file.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <system_error>

#include "core/convert.h"
#include "core/error.h"
#include "core/file.h"
#include "core/limits.h"
#include "core/shape.h"
#include "core/text.h"
#include "engine/npy.h"
#include "foveal/engine.h"

namespace foveal {
namespace {

namespace fs = std::filesystem;
using Kind = Literal::Kind;

/// One spelling for each path. JSON lines hold stray bytes as printable() writes them.
std::string full_name(const std::string& source) {
  std::error_code error;
  return printable(fs::absolute(source, error).lexically_normal().string());
}

/// A bare file name stands for an image of that name in any folder.
std::string key_of(const std::string& source) {
  return source.find('/') == std::string::npos ? printable(source) : full_name(source);
}

Box box_of(const Literal* list) {
  const auto is_number = [](const Literal& item) { return item.kind == Kind::number; };
  if (list == nullptr || list->kind != Kind::list || list->items.size() != 4 ||
      !std::ranges::all_of(list->items, is_number)) {
    fail("expected a box as [x1, y1, x2, y2]");
  }
  const auto at = [&](std::size_t index) { return static_cast<float>(list->items[index].number); };
  return {at(0), at(1), at(2), at(3)};
}

std::optional<int> count_in(const Literal& table, std::string_view key) {
  const Literal* found = table.find(key);
  if (found == nullptr || found->kind == Kind::none) return std::nullopt;
  const bool fits = found->kind == Kind::number && found->number >= 0 && found->number < 2e9;
  if (!fits || found->number != std::floor(found->number)) fail("\"{}\" is not a count", key);
  return static_cast<int>(found->number);
}

}  // namespace

Tensor box_rows(const Tensor& boxes) {
  const Shape& shape = boxes.shape();
  if (boxes.size() == 0 && shape.size() <= 2 && shape[0] == 0) return Tensor(DType::f32, {0, 4});
  const std::int64_t columns = shape.size() == 1 || shape.size() == 2 ? shape.back() : 0;
  if (columns == 5 || columns == 7 || columns == 9) {
    fail<Unsupported>(
        "the boxes have {} columns, which BoxMOT takes for oriented boxes; those are not "
        "supported. "
        "If they start with x1, y1, x2, y2, pass those four columns",
        columns);
  }
  if (columns != 4 && columns != 6 && columns != 8) {
    fail("the boxes have the shape {}, expected [n,4], [n,6] or [n,8]", shape_text(shape));
  }
  return boxes.reshaped({shape.size() == 1 ? 1 : shape[0], columns});
}

std::vector<Box> boxes_in(const Tensor& rows) {
  const auto values =
      to_vector<float>(rows.device().is_cuda() ? copy_to(rows, Device::cpu()) : rows);
  std::vector<Box> boxes;
  for (std::size_t at = 0; at < values.size(); at += rows.shape()[1]) {
    boxes.push_back({values[at], values[at + 1], values[at + 2], values[at + 3]});
  }
  return boxes;
}

BoxFile BoxFile::read(const fs::path& path) {
  const std::string bytes = read_file(path, limits::kTextFileBytes);
  return with_context(path.string(), [&] { return parse(bytes); });
}

BoxFile BoxFile::parse(std::string_view bytes) {
  BoxFile file;
  if (bytes.starts_with("\x93NUMPY")) {
    file.entry("", {}).boxes = boxes_in(box_rows(parse_npy(bytes)));
    return file;
  }
  const std::string text = decode_text(bytes);
  const std::string_view content = trim(text);
  if (content.starts_with('{')) {
    for (const Line& line : lines_of(text)) {
      with_context(fmt::format("line {}", line.number),
                   [&] { file.add_detections(parse_literal(line.text)); });
    }
  } else if (content.starts_with('[')) {
    const Literal list = parse_literal(content);
    const Kind kind = list.items.empty() ? Kind::list : list.items[0].kind;
    for (const Literal& item : kind == Kind::number ? std::span(&list, 1) : std::span(list.items)) {
      if (kind == Kind::table) {
        file.add_detections(item);
      } else {
        file.entry("", {}).boxes.push_back(box_of(&item));
      }
    }
  } else {
    for (const BoxRow& row : parse_box_table(text)) {
      file.entry(row.source, row.frame).boxes.push_back(row.box);
    }
  }
  return file;
}

void BoxFile::add_detections(const Literal& record) {
  lists_every_image_ = true;
  const Literal* source = record.find("source");
  const Literal* error = record.find("error");
  const Literal* found = record.find("detections");
  if (found == nullptr) found = record.find("faces");
  if (source == nullptr || source->text.empty() ||
      (error == nullptr && (found == nullptr || found->kind != Kind::list))) {
    fail(R"(expected a "source" and its "detections", as foveal detect writes them)");
  }
  Entry read{
      .size = {count_in(record, "width").value_or(0), count_in(record, "height").value_or(0)}};
  if (found != nullptr) {
    for (const Literal& item : found->items) read.boxes.push_back(box_of(item.find("box")));
  } else {
    read.error = error->text.empty() ? "no reason given" : error->text;
  }
  entry(source->text, count_in(record, "frame")) = std::move(read);
}

BoxFile::Entry& BoxFile::entry(const std::string& source, std::optional<std::int64_t> frame) {
  const auto [place, is_new] = entries_.try_emplace(key_of(source));
  if (is_new && !source.empty()) sources_.push_back(source);
  return place->second[frame];
}

const BoxFile::Entry* BoxFile::find(const Frame& frame) const {
  const std::string name = printable(fs::path(frame.source).filename().string());
  for (const std::string& key : {full_name(frame.source), name, std::string()}) {
    const auto frames = entries_.find(key);
    if (frames == entries_.end()) continue;
    for (const std::optional<std::int64_t> number : {frame.frame, std::optional<std::int64_t>()}) {
      if (frames->second.contains(number)) return &frames->second.at(number);
    }
  }
  return nullptr;
}

std::vector<Box> BoxFile::boxes_for(const Frame& frame) const {
  const Entry* found = find(frame);
  if (found == nullptr) {
    if (lists_every_image_) fail("the box file has no line for this image");
    return {};
  }
  if (!found->error.empty()) fail("its detection had failed: {}", found->error);
  const auto [width, height] = found->size;
  if (width > 0 && height > 0 && (width != frame.width || height != frame.height)) {
    fail("the boxes are for a {}x{} image, but this is {}x{}", width, height, frame.width,
         frame.height);
  }
  return found->boxes;
}

std::size_t BoxFile::box_count() const {
  std::size_t count = 0;
  for (const auto& source : entries_) {
    for (const auto& frame : source.second) count += frame.second.boxes.size();
  }
  return count;
}

}  // namespace foveal
