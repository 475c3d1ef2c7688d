#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "foveal/result.h"
#include "tasks/image_network.h"
#include "tasks/model_outputs.h"
#include "tasks/recipe.h"

namespace foveal {

/// Bounds on the bytes of one picture's payload.
struct PayloadSize {
  std::int64_t least = 0;
  std::int64_t most = 0;
};

/// Turns one model's outputs into a task's result.
struct Head {
  virtual ~Head() = default;

  /// Appends the nodes that decode the graph's outputs, and makes theirs the outputs. Each has a
  /// row for each row of the image table.
  virtual void append_to(ImageGraph& image) const = 0;
  /// The result's columns, from those outputs on the host: one image's row, or any number of
  /// crops'. With `has_payload`, the image's payload is the only output. Thread-safe.
  virtual std::vector<Tensor> read(std::span<const Tensor> outputs) const = 0;
  /// For a column of masks.
  virtual MaskBits mask_bits(std::span<const Tensor> /*outputs*/) const { return {}; }
  /// With `has_payload`.
  virtual PayloadSize payload_size(const vision::ImageRow& /*row*/) const { return {}; }

  /// Throws InvalidInput for a result that no model could mean, so that the recipe must be wrong.
  virtual void check(const Result& /*result*/, const vision::ImageRow& /*row*/) const {}
  /// Why one call's thresholds cannot take effect. Empty if they can.
  virtual std::string why_idle(const Thresholds& /*asked*/) const {
    return "the task gives no boxes";
  }

  /// The Predictor adds the labels, if a column holds classes.
  Schema schema;
  /// The classes to keep, in order, or empty for all. The Predictor sets it before append_to().
  std::vector<std::int64_t> wanted_classes;
  /// The nodes write each picture's result to its payload: see payloads.h.
  bool has_payload = false;
  /// How many classes the model scores, background included. 0 if its outputs do not say.
  int classes = 0;
  /// A row of the image table is a box's crop, not a whole image.
  bool takes_crops = false;
  /// The outputs do not say which image of a batch a row is from.
  bool one_image_only = false;
};

/// A task: its keys in a recipe, and the head that serves it.
struct HeadType {
  /// A recipe's `task`.
  std::string_view task;
  /// The built-in recipe that serves where none is given, and that a file with no `base` changes.
  /// Empty if the task's models have too little in common.
  std::string_view usual_recipe;
  /// Takes the task's own keys, and calls Recipe::read_shared_keys().
  void (*read_keys)(Settings& settings, Recipe& recipe);
  /// What Recipe::to_toml() gives.
  std::string (*write_keys)(const Recipe& recipe);
  /// Throws InvalidInput if the model does not fit the recipe, in which it may settle values.
  std::unique_ptr<Head> (*bind)(const Model& model, Recipe& recipe);
};

/// Registers a task when the library loads: `const RegisterHead kName({...});`.
struct RegisterHead {
  explicit RegisterHead(const HeadType& type) noexcept;
};

/// By task.
const std::map<std::string_view, HeadType>& head_types();

inline std::unique_ptr<Head> bind_head(const Model& model, Recipe& recipe) {
  return head_types().at(recipe.task).bind(model, recipe);
}

}  // namespace foveal
