#pragma once

#include <span>
#include <string>
#include <vector>

#include "tasks/graph_thresholds.h"
#include "tasks/heads/box_layout.h"

namespace foveal {

/// The task "detect": boxes, scores and classes, best first, and points if the model gives them.
class DetectHead final : public Head {
 public:
  /// Also puts the thresholds of Recipe::stated in force.
  DetectHead(const Model& model, Recipe& recipe);

  void append_to(ImageGraph& image) const override;
  std::vector<Tensor> read(std::span<const Tensor> outputs) const override;

  /// The boxes of `result`, on the device of the output that it was read from.
  Tensor boxes_on_device(const Tensor& output, const Result& result) const;

 private:
  BoxLayout layout_;
  ScoreOutput scores_;
  Thresholds in_graph_;
  int capacity_ = 0;
};

void read_detect_keys(Settings& settings, Recipe& recipe);
std::string write_detect_keys(const Recipe& recipe);

}  // namespace foveal
