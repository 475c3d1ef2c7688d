#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "engine/model.h"
#include "formats/labels.h"

namespace foveal {

/// The metadata key under which RF-DETR describes an export, in JSON.
constexpr const char* kRfDetrKey = "rfdetr_inference";

/// What transformers or timm saved with a model. Files that the graph contradicts are another
/// model's: they are left out, with a warning.
struct ConfigFiles {
  /// With a task, the files must also be for a model of that kind.
  explicit ConfigFiles(const Model& model, std::string_view task = {});

  /// config.json, or null.
  Json config;
  /// The image processor's settings, or null. A string says why they cannot be read.
  Json processor;
  /// Where those are from.
  std::string processor_file;
  /// The graph does more than not contradict them: it has their layers' width, or transformers'
  /// names.
  bool are_confirmed = false;
  bool has_transformers_names = false;
};

/// The class names in RF-DETR's metadata or in config.json, if they are for `classes` classes.
Labels stated_labels(const Model& model, std::size_t classes);

/// Its metadata says how it is fed, so that no file is needed.
bool describes_itself(const Graph& graph);
/// An input or an output is named as in transformers.
bool has_transformers_names(const Graph& graph);
/// The part of a config.json that timm makes its transform from. Null for any other library's.
const Json& timm_settings(const Json& config);

void warn_of_foreign_file(const Model& model, std::string_view file, std::string_view why);

}  // namespace foveal
