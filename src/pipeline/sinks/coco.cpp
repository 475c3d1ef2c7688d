#include <fmt/format.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "core/hash.h"
#include "core/log.h"
#include "core/text.h"
#include "pipeline/sink.h"

namespace foveal::pipeline {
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

/// One array of COCO results.
class CocoSink final : public Sink {
 public:
  explicit CocoSink(const Schema& schema) {
    const std::vector<std::string>& labels = schema.labels;
    coco_classes_ = labels.size() == 80 && labels[0] == "person" && labels[79] == "toothbrush";
    if (!labels.empty()) return;
    log(LogLevel::warning,
        "the model has no class names, so category_id is the class; pass --labels for COCO's own "
        "ids");
  }

  std::string convert(std::string_view lines) override;
  std::string conclude() override { return empty_ ? "[]\n" : "\n]\n"; }

 private:
  /// As JSON. No two calls give the same.
  std::string new_image_id(const std::string& source, const std::string& frame);

  bool coco_classes_ = false;
  bool empty_ = true;
  /// The digests of the ids so far, and how often each path has come again.
  std::unordered_set<std::uint64_t> ids_;
  std::unordered_map<std::uint64_t, std::size_t> repeats_;
  bool told_of_ids_ = false;
};

/// COCO's own files are named after their ids, so an image goes by its stem while that is free.
std::string CocoSink::new_image_id(const std::string& source, const std::string& frame) {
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

std::string CocoSink::convert(std::string_view lines) {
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
  return text;
}

const RegisterFormat kCoco({.name = "coco",
                            .columns = {"boxes", "scores", "classes"},
                            .converts_lines = true,
                            .rank = 1,
                            .create = make_sink<CocoSink>});

}  // namespace
}  // namespace foveal::pipeline
