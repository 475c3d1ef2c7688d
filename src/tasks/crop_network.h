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

namespace foveal {

inline vision::Corners corners_of(const Box& box) { return {box.x1, box.y1, box.x2, box.y2}; }

/// A request for a part of the image in `row`, with no box or points yet.
vision::CropRequest request_in(const vision::ImageRow& row);

/// The output that the recipe names, else the only one, else the only one of rank 2.
std::size_t choose_output(const Graph& graph, const CropSpec& crop);

/// A model that runs on parts of images, which it cuts on its own device. Thread-safe.
class CropNetwork {
 public:
  /// `finish` may change the graph's outputs. Its second argument flags the valid crops.
  CropNetwork(const std::shared_ptr<Model>& model, const Recipe& recipe, std::int64_t largest_batch,
              const std::function<void(Graph&, ValueId)>& finish);

  std::shared_ptr<Executor> acquire() const { return network_.acquire(); }
  /// Each output has a row for each request.
  std::vector<Tensor> run(Executor& executor, std::span<const vision::CropRequest> requests,
                          bool outputs_on_device = false) const;

  vision::Size canvas() const { return canvas_; }
  /// Moves `points` from the network's input to the image that `request` was cut from.
  void to_image(const vision::CropRequest& request, std::span<vision::Point> points) const;

  std::int64_t largest_batch() const { return network_.largest_batch(); }
  void warm_up() const { network_.warm_up(); }

 private:
  vision::CropRule rule_;
  ImageNetwork network_;
  vision::Size canvas_;
};

}  // namespace foveal
