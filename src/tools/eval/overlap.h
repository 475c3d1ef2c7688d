#pragma once

#include <span>
#include <vector>

#include "tools/eval/dataset.h"

namespace foveal::eval {

using Objects = std::span<const Object* const>;

/// Each detection's overlap with each truth of the same image, a row for each detection: the IoU of
/// boxes or masks, the OKS of keypoints, or the ProbIoU of rotated boxes. With a crowd, an IoU is
/// the share of the detection that lies inside it.
std::vector<double> overlaps(Kind kind, const Dataset& dataset, Objects found, Objects truths);

}  // namespace foveal::eval
