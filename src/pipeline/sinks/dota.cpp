#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <iterator>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/text.h"
#include "pipeline/sink.h"
#include "pipeline/sinks/image_ids.h"
#include "pipeline/sinks/rows.h"

namespace foveal::pipeline {
namespace {

/// DOTA's readers split a line at white space.
std::string as_one_word(std::string text) {
  std::ranges::replace_if(text, [](unsigned char byte) { return byte <= ' '; }, '_');
  return text;
}

/// A class's name as part of a file's. DOTA's own have hyphens for spaces.
std::string as_file_name(std::string label) {
  constexpr std::size_t kLongest = 200;
  const auto is_unsafe = [](unsigned char byte) {
    return byte < 0x80 && std::isalnum(byte) == 0 && byte != '_' && byte != '.';
  };
  std::ranges::replace_if(label, is_unsafe, '-');
  return label.size() <= kLongest ? label : "";
}

/// DOTA's results for task 1: a file for each class, with a line for each rotated box.
class DotaSink final : public Sink {
 public:
  explicit DotaSink(const Schema& schema) : schema_(schema) {
    for (int id = 0; id < std::ssize(schema.labels); ++id) by_class_[id];
  }

  std::string convert(std::string_view lines) override {
    for (const Line& each : lines_of(lines)) {
      const auto line = nlohmann::json::parse(each.text);
      const std::string source = as_one_word(line.at("source"));
      const std::string frame =
          line.contains("frame") ? fmt::format("_{}", line.at("frame").get<std::int64_t>()) : "";
      const std::string image =
          ids_.take(std::filesystem::path(source).stem().string() + frame, source + frame);
      for (const auto& detection : line.value("detections", nlohmann::json::array())) {
        const auto rotated = detection.at("rotated").get<std::array<float, 5>>();
        by_class_[detection.at("class")] +=
            fmt::format("{} {:.5f} {:.2f}\n", image, detection.at("score").get<double>(),
                        fmt::join(corners_of(rotated), " "));
      }
    }
    return {};
  }

  std::map<std::string, std::string> run_files() override {
    std::map<std::string, std::string> files;
    for (auto& [id, text] : by_class_) {
      std::string stem = "Task1_" + as_file_name(label_of(id, schema_));
      while (files.contains(stem + ".txt") || stem.ends_with('_')) stem += fmt::format("-{}", id);
      files[stem + ".txt"] = std::move(text);
    }
    return files;
  }

 private:
  Schema schema_;
  ImageIds ids_;
  std::map<int, std::string> by_class_;
};

const RegisterFormat kDota({.name = "dota",
                            .columns = {"rotated"},
                            .has_run_files = true,
                            .rank = 150,
                            .create = make_sink<DotaSink>});

}  // namespace
}  // namespace foveal::pipeline
