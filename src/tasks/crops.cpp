#include "tasks/crops.h"

#include <iterator>

#include "vision/crops.h"
#include "vision/nodes.h"

namespace foveal {

vision::CropRule crop_rule(const Recipe& recipe, vision::Size canvas) {
  vision::CropRule rule{.shape = recipe.crop.shape, .margin = recipe.crop.margin};
  if (recipe.input.fit == Fit::centre) rule.fit = vision::CropFit::centre;
  if (recipe.input.fit == Fit::crop) {
    rule.fit = vision::CropFit::centre_crop;
    rule.centre_crop = recipe.input.centre_crop(canvas);
  }
  return rule;
}

vision::CropRequest request_in(const vision::ImageRow& row) {
  return {.pixels = row.pixels,
          .width = row.width,
          .height = row.height,
          .stride = row.stride,
          .format = row.format};
}

ImageNetwork crop_network(const std::shared_ptr<Model>& model, const Recipe& recipe,
                          std::int64_t largest_batch,
                          const std::function<void(ImageGraph&)>& finish) {
  Preprocessing preprocessing = recipe.input;
  if (recipe.crop.shape == vision::CropShape::aligned) preprocessing.filter = vision::Filter::warp;
  const auto cut_and_finish = [&](ImageGraph& image) {
    const vision::Size canvas = vision::canvas_size(image.graph.constant(image.canvas)->shape());
    image.valid =
        vision::add_place_crops(image.graph, image.table, image.canvas, crop_rule(recipe, canvas));
    finish(image);
  };
  return {model, preprocessing, largest_batch, cut_and_finish};
}

std::vector<Tensor> run_crops(const ImageNetwork& network, Executor& executor,
                              std::span<const vision::CropRequest> requests,
                              bool outputs_on_device) {
  const Shape shape{std::ssize(requests), vision::kImageRowWords};
  const Tensor table = Tensor::wrap(requests.data(), DType::i32, shape);
  return network.run(executor, table, network.canvas(), outputs_on_device);
}

}  // namespace foveal
