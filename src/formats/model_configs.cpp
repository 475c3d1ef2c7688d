#include "formats/model_configs.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>

#include "core/error.h"
#include "core/file.h"
#include "core/limits.h"
#include "core/log.h"
#include "core/text.h"
#include "formats/hub/hub.h"
#include "formats/yaml.h"

namespace foveal {
namespace {

namespace fs = std::filesystem;

constexpr auto kStoredKeys = std::to_array<std::string_view>({"model_type",
                                                              "architectures",
                                                              "architecture",
                                                              "id2label",
                                                              "problem_type",
                                                              "label_names",
                                                              "label_descriptions",
                                                              "num_classes",
                                                              "num_channels",
                                                              "num_features",
                                                              "hidden_size",
                                                              "hidden_sizes",
                                                              "d_model",
                                                              "num_attention_heads",
                                                              "encoder_attention_heads",
                                                              "projection_dim",
                                                              "global_pool",
                                                              "pretrained_cfg",
                                                              "input_size",
                                                              "interpolation",
                                                              "crop_pct",
                                                              "crop_mode",
                                                              "mean",
                                                              "std"});

/// Looks for files by their path from the model's folder.
class ConfigFinder {
 public:
  ConfigFinder(const std::string& name, const fs::path& model) : name_(name), model_(model) {}

  bool is_on_hub() const { return name_.starts_with("hf:"); }
  /// Not through links, since a file in the hub's cache is a link to a folder of blobs.
  fs::path folder() const {
    std::error_code ignored;
    return fs::absolute(model_, ignored).lexically_normal().parent_path();
  }

  /// Adds what `configs` lacks.
  void add_from(const fs::path& from, Json& configs) const {
    if (!configs.contains("config")) add_config(from, configs);
    // A processor of both text and images saves the second of these.
    for (const char* file : {"preprocessor_config.json", "processor_config.json"}) {
      if (!configs.contains("processor")) add_processor(from / file, configs);
    }
  }

 private:
  std::optional<fs::path> find(const fs::path& relative) const {
    if (is_on_hub()) return fetch_beside(name_, model_, relative);
    const fs::path path = (folder() / relative).lexically_normal();
    return is_file(path) ? std::optional(path) : std::nullopt;
  }

  void add_config(const fs::path& from, Json& configs) const {
    const std::optional<fs::path> path = find(from / "config.json");
    if (!path) return;
    try {
      // Python's json module writes NaN and Infinity, which JSON lacks.
      Json config = parse_literal(decode_text(read_file(*path, limits::kMetadataBytes)));
      if (config.is_object()) configs["config"] = std::move(config);
    } catch (const Error& error) {
      // Nobody asked for this file, and it may belong to something else.
      log(from.empty() ? LogLevel::warning : LogLevel::debug, "{} is left unread: {}",
          path->string(), error.what());
    }
  }

  void add_processor(const fs::path& relative, Json& configs) const {
    const std::optional<fs::path> path = find(relative);
    if (!path) return;
    Json settings;
    try {
      settings = parse_json(decode_text(read_file(*path, limits::kMetadataBytes)));
      if (!settings.is_object()) fail("expected a JSON object");
      if (path->filename() == "processor_config.json") {
        settings = settings.value("image_processor", Json());
        if (!settings.is_object()) return;
      }
    } catch (const Error& error) {
      settings = error.what();
    }
    configs["processor"] = std::move(settings);
    configs["processor_file"] = path->filename().string();
  }

  const std::string& name_;
  const fs::path& model_;
};

}  // namespace

Json find_model_configs(const std::string& name, const fs::path& path) {
  const ConfigFinder finder(name, path);
  Json configs = Json::object();
  finder.add_from("", configs);
  const std::string folder = ascii_lower(finder.folder().filename().string());
  if (finder.is_on_hub() || folder.starts_with("onnx")) {
    finder.add_from("..", configs);
  } else if (configs.empty()) {
    finder.add_from("..", configs);
    if (!configs.empty()) configs["are_distant"] = true;
  }
  return configs;
}

std::string configs_to_store(const Json& configs) {
  Json kept = configs;
  kept.erase("config");
  const Json config = configs.value("config", Json::object());
  for (const auto& [key, value] : config.items()) {
    if (std::ranges::count(kStoredKeys, key) > 0) kept["config"][key] = value;
  }
  return kept.contains("config") || kept.contains("processor") ? json_text(kept) : "";
}

}  // namespace foveal
