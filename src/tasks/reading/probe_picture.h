#pragma once

#include "tasks/image_input.h"
#include "vision/overlap_math.h"

/// The probe picture is a stop sign, which models trained on COCO know. It stands well off the
/// diagonal, so that its box reads differently in each coding and order.
namespace foveal::reading {

/// The sign's box, in pixels.
vision::Corners sign_on(vision::Size canvas);

/// The picture as the model's input of `shape`, once for each image of the batch.
Tensor probe_input(const ImageInput& input, const Shape& shape, const Preprocessing& preprocessing);

}  // namespace foveal::reading
