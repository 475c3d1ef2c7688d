#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "foveal/image.h"
#include "tasks/image_network.h"
#include "tasks/recipe.h"
#include "vision/crop_math.h"

/// Networks that run on parts of images, which they cut on their own device.
namespace foveal {

inline vision::Corners corners_of(const Box& box) { return {box.x1, box.y1, box.x2, box.y2}; }

vision::CropRule crop_rule(const Recipe& recipe, vision::Size canvas);

/// A request for a part of the image in `row`, with no box or points yet.
vision::CropRequest request_in(const vision::ImageRow& row);

/// As ImageNetwork's constructor, but the network's table holds requests.
ImageNetwork crop_network(const std::shared_ptr<Model>& model, const Recipe& recipe,
                          std::int64_t largest_batch,
                          const std::function<void(ImageGraph&)>& finish);

/// Each output has a row for each request.
std::vector<Tensor> run_crops(const ImageNetwork& network, Executor& executor,
                              std::span<const vision::CropRequest> requests,
                              bool outputs_on_device = false);

}  // namespace foveal
