#pragma once

#include <span>
#include <string>
#include <vector>

#include "tasks/graph_thresholds.h"
#include "tasks/heads/box_extras.h"

namespace foveal {

/// The task "detect": boxes, scores and classes, best first. A model may also give a face's
/// points, or masks, keypoints and angles.
class DetectHead final : public Head {
 public:
  /// Also puts the thresholds of Recipe::stated in force.
  DetectHead(const Model& model, Recipe& recipe);

  void append_to(ImageGraph& image) const override;
  std::vector<Tensor> read(std::span<const Tensor> outputs) const override;
  MaskBits mask_bits(std::span<const Tensor> outputs) const override;
  PayloadSize payload_size(const vision::ImageRow& row) const override;
  void check(const Result& result, const vision::ImageRow& row) const override;
  /// Throws InvalidInput for more boxes than there is room for.
  std::string why_idle(const Thresholds& asked) const override;

  /// The boxes of `result`, on the device of the output that it was read from. Not for a
  /// head with a payload.
  Tensor boxes_on_device(const Tensor& output, const Result& result) const;

 private:
  BoxLayout layout_;
  BoxExtras extras_;
  ScoreOutput scores_;
  GraphThresholds own_;
  Thresholds in_graph_;
  std::string recipe_name_;
  int capacity_ = 0;
};

void read_detect_keys(Settings& settings, Recipe& recipe);
std::string write_detect_keys(const Recipe& recipe);

}  // namespace foveal
