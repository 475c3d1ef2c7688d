#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "tasks/heads/box_layout.h"
#include "vision/detect.h"
#include "vision/instances.h"

/// What a detector may give beside its boxes: masks, keypoints and angles.
namespace foveal {

constexpr int kMostPrototypes = 1024;

/// Throws InvalidInput that names `name`, unless `shape` is empty or like [17, 3].
std::array<int, 2> to_keypoint_shape(const std::vector<double>& shape, std::string_view name);

/// The keys of an ExtrasSpec, which lie in a recipe's [output].
void read_extra_keys(Settings& output, ExtrasSpec& extras);
void write_extra_keys(TomlWriter& toml, const ExtrasSpec& extras);

/// Fills in what the recipe leaves unset from Ultralytics' `task` and `kpt_shape`.
void extras_from_metadata(const ModelOutputs& outputs, Recipe& recipe);

/// How many of the columns of the boxes' output are extras.
int extra_columns(const ModelOutputs& outputs, const Recipe& recipe);

/// One model's extras. They are decoded by vision::Instances, into a payload.
class BoxExtras {
 public:
  /// None.
  BoxExtras() = default;
  /// Throws InvalidInput if the outputs do not fit the recipe.
  BoxExtras(const ModelOutputs& outputs, const Recipe& recipe, const BoxLayout& layout);

  bool exist() const { return angle_.exists() || keypoints_.exists() || planes_.exists(); }
  /// Those that follow the boxes, scores and classes.
  std::vector<Column> columns() const;

  /// Gives `detect` the angles, and leaves its boxes unclipped, for the operator that it returns.
  vision::Instances prepare(const Graph& graph, vision::Detect& detect) const;

  PayloadSize payload_size(const vision::ImageRow& row) const;
  /// All of a result's columns.
  std::vector<Tensor> read(const Tensor& payload) const;
  MaskBits mask_bits(const Tensor& payload) const;

 private:
  OutputPlace angle_, keypoints_, coefficients_, planes_;
  vision::InstanceRule rule_;
};

}  // namespace foveal
