#include "detect_formats.h"

#include <fmt/compile.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <iterator>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/hash.h"
#include "core/log.h"
#include "core/text.h"

namespace foveal::cli {
namespace {

/// COCO numbers its 80 classes from 1 to 90, with gaps.
int coco_category(int id) {
  constexpr std::array kUnused = {12, 26, 29, 30, 45, 66, 68, 69, 71, 83};
  int category = id + 1;
  for (const int gap : kUnused) category += category >= gap ? 1 : 0;
  return category;
}

bool is_number(const std::string& text) {
  return !text.empty() && text.size() <= 15 && text.find_first_not_of("0123456789") == text.npos;
}

}  // namespace

std::string label_of(int id, std::span<const std::string> labels) {
  return id >= 0 && id < labels.size() ? labels[id] : fmt::to_string(id);
}

void append_detections(std::string& json, const Detections& detections,
                       std::span<const std::string> labels) {
  json += R"(,"detections":[)";
  for (std::size_t i = 0; i < detections.size(); ++i) {
    const Box& box = detections.boxes[i];
    fmt::format_to(
        std::back_inserter(json),
        FMT_COMPILE(
            R"({}{{"box":[{:.2f},{:.2f},{:.2f},{:.2f}],"score":{:.5f},"class":{},"label":)"),
        i == 0 ? "" : ",", box.x1, box.y1, box.x2, box.y2, detections.scores[i],
        detections.classes[i]);
    append_json_string(json, label_of(detections.classes[i], labels));
    json += '}';
  }
  json += ']';
}

std::string yolo_text(const Detections& detections, int width, int height) {
  std::string text;
  for (std::size_t i = 0; i < detections.size(); ++i) {
    // Some models leave their boxes unclipped, and YOLO's readers refuse what is outside 0..1.
    const auto fraction = [](double value, int size) { return std::clamp(value / size, 0.0, 1.0); };
    const Box& box = detections.boxes[i];
    const double x1 = fraction(box.x1, width);
    const double y1 = fraction(box.y1, height);
    const double x2 = fraction(box.x2, width);
    const double y2 = fraction(box.y2, height);
    text += fmt::format("{} {:g} {:g} {:g} {:g}\n", detections.classes[i], (x1 + x2) / 2,
                        (y1 + y2) / 2, x2 - x1, y2 - y1);
  }
  return text;
}

std::string tsv_text(const Detections& detections) {
  std::string text;
  for (std::size_t i = 0; i < detections.size(); ++i) {
    const Box& box = detections.boxes[i];
    text += fmt::format("{:.2f}\t{:.2f}\t{:.2f}\t{:.2f}\t{:.5f}\t{}\n", box.x1, box.y1, box.x2,
                        box.y2, detections.scores[i], detections.classes[i]);
  }
  return text;
}

CocoWriter::CocoWriter(std::span<const std::string> labels,
                       std::function<void(std::string_view)> write)
    : write_(std::move(write)),
      coco_classes_(labels.size() == 80 && labels[0] == "person" && labels[79] == "toothbrush") {}

/// COCO's own files are named after their ids, so an image goes by its stem while that is free.
std::string CocoWriter::new_image_id(const std::string& source, const std::string& frame) {
  const auto take = [this](const std::string& id) { return ids_.insert(digest_of(id)).second; };
  std::string id = std::filesystem::path(source).stem().string() + frame;
  if (is_number(id)) id = fmt::to_string(std::stoll(id));
  if (take(id)) return is_number(id) ? id : nlohmann::json(id).dump();
  const std::string path = source + frame;
  std::size_t& repeats = repeats_[digest_of(path)];
  for (id = path; !take(id);) id = fmt::format("{}#{}", path, ++repeats + 1);
  if (!std::exchange(told_of_ids_, true)) {
    log(LogLevel::warning,
        "where images have the same stem, the later ones' image_id is a path: {}", id);
  }
  return nlohmann::json(id).dump();
}

void CocoWriter::add(std::string_view lines) {
  std::string text;
  for (const Line& each : lines_of(lines)) {
    const auto line = nlohmann::json::parse(each.text);
    const std::string frame =
        line.contains("frame") ? fmt::format("_{}", line.at("frame").get<std::int64_t>()) : "";
    // An image that failed takes its id too, so that the others' ids do not depend on it.
    const std::string image_id = new_image_id(line.at("source"), frame);
    if (!line.contains("detections")) continue;
    const std::string image =
        fmt::format(R"("image_id":{},"file_name":{})", image_id, line.at("source").dump());
    for (const auto& detection : line.at("detections")) {
      const auto box = detection.at("box").get<std::array<double, 4>>();
      const int id = detection.at("class");
      text += fmt::format(
          R"({}{{{},"category_id":{},"bbox":[{:.2f},{:.2f},{:.2f},{:.2f}],"score":{:.5f}}})",
          std::exchange(empty_, false) ? "[\n" : ",\n", image,
          coco_classes_ ? coco_category(id) : id, box[0], box[1], box[2] - box[0], box[3] - box[1],
          detection.at("score").get<double>());
    }
  }
  if (!text.empty()) write_(text);
}

void CocoWriter::finish() { write_(empty_ ? "[]\n" : "\n]\n"); }

}  // namespace foveal::cli
