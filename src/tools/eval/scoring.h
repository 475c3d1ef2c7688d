#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tools/eval/dataset.h"

namespace foveal::eval {

/// COCO's average precision and recall, of the categories that are `wanted`.
Scores score_detections(Kind kind, const Dataset& dataset, std::span<const Object> found,
                        const std::vector<bool>& wanted, std::optional<int> max_scored);

/// Top-1 and top-5 accuracy. `found` holds each image's best classes in turn, the best first.
Scores score_classifier(const Dataset& dataset, std::span<const Object> found,
                        const std::vector<bool>& wanted);

/// A detection's category if the dataset has none for its class.
constexpr std::int64_t kNoCategory = -1;

}  // namespace foveal::eval
