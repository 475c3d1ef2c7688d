#pragma once

#include <cstdint>
#include <string_view>

#include "graph/graph.h"
#include "vision/decode_math.h"

namespace foveal::vision {

constexpr std::string_view kEfficientNms = "EfficientNMS_TRT";

/// An EfficientNMS_TRT node's attributes, in the terms of Detect.
struct EfficientNms {
  Decoding rule;
  /// Already a logit if the scores are.
  float min_score = 0;
  float max_overlap = 0;
  int capacity = 0;
  /// Scores are logits, and leave through a sigmoid.
  bool logits = false;

  /// Throws InvalidInput for a value that the plugin refuses.
  static EfficientNms from_node(const Node& node);
};

}  // namespace foveal::vision
