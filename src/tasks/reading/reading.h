#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "engine/model.h"
#include "vision/image_math.h"

/// Works out a model's task, and what its outputs mean. docs/detection.md says how.
namespace foveal::reading {

/// Where a fact is from.
constexpr const char* kGraph = "the graph";
constexpr const char* kProbe = "the probe picture";
constexpr const char* kMetadata = "the metadata";
constexpr const char* kConfig = "config.json";
constexpr const char* kAssumed = "";

/// One key of a recipe's [output].
struct Fact {
  /// As TOML spells it.
  std::string value;
  std::string source;
};

/// What the examination of a model found: a built-in recipe, and how the model differs from it.
struct Reading {
  /// The built-in recipe of the model's family. Empty if the outputs cannot be read.
  std::string recipe;
  /// Then this says why, and names the recipes that fit.
  std::string refusal;
  std::string task_source;
  std::map<std::string, Fact> facts;
  /// Keys that nothing settles, each with the reason. The user must state them.
  std::map<std::string, std::string> open;
  /// Outputs that may hold a part of the result, such as keypoints, and are left out of it.
  std::vector<std::string> unread;

  void set(const std::string& key, std::string value, std::string source);
  void set_text(const std::string& key, std::string_view value, std::string source);
};

struct Request {
  /// Empty for any.
  std::string task;
  /// The output that the user named, if any.
  std::string output;
  /// For a model that leaves its size open. Zero takes the usual one.
  vision::Size size{};
  /// Without a probe, whatever the graph does not show stays open.
  bool may_probe = true;
};

/// From the cache, if this model has been examined before. It runs the model once at most, on the
/// CPU, and only if the graph and the model's files leave something open.
Reading read_model(const Model& model, const Request& request);

}  // namespace foveal::reading
