#include "tasks/crop_network.h"

#include <algorithm>
#include <iterator>
#include <string>

#include "core/error.h"
#include "vision/crops.h"

namespace foveal {
namespace {

Preprocessing preprocessing_of(const Recipe& recipe) {
  Preprocessing preprocessing = recipe.input;
  if (recipe.crop.shape == vision::CropShape::aligned) preprocessing.filter = vision::Filter::warp;
  return preprocessing;
}

}  // namespace

vision::CropRequest request_in(const vision::ImageRow& row) {
  return {.pixels = row.pixels,
          .width = row.width,
          .height = row.height,
          .stride = row.stride,
          .format = row.format};
}

std::size_t choose_output(const Graph& graph, const CropSpec& crop) {
  std::vector<std::string> names;
  std::vector<std::size_t> fitting;
  for (const ValueId id : graph.outputs) {
    const Value& output = graph[id];
    const bool is_plain = graph.outputs.size() == 1 || (output.shape && output.shape->size() == 2);
    if (crop.output.empty() ? is_plain : output.name == crop.output) {
      fitting.push_back(names.size());
    }
    names.push_back(output.name);
  }
  if (fitting.size() == 1) return fitting[0];
  if (!crop.output.empty()) fail("there is no output \"{}\" among {}", crop.output, names);
  fail("the model has the outputs {}: set \"output\" in a recipe to the one to read", names);
}

CropNetwork::CropNetwork(const std::shared_ptr<Model>& model, const Recipe& recipe,
                         std::int64_t largest_batch,
                         const std::function<void(Graph&, ValueId)>& finish)
    : rule_{recipe.crop.shape, recipe.crop.margin, recipe.input.fit == Fit::centre},
      network_(model, preprocessing_of(recipe), largest_batch,
               [&](ImageGraph& image) {
                 finish(image.graph,
                        vision::add_place_crops(image.graph, image.table, image.canvas, rule_));
               }),
      canvas_(network_.canvas_for({1, 1})) {}

std::vector<Tensor> CropNetwork::run(Executor& executor,
                                     std::span<const vision::CropRequest> requests,
                                     bool outputs_on_device) const {
  const Shape shape{std::ssize(requests), vision::kImageRowWords};
  const Tensor table = Tensor::wrap(requests.data(), DType::i32, shape);
  return network_.run(executor, table, canvas_, outputs_on_device);
}

void CropNetwork::to_image(const vision::CropRequest& request,
                           std::span<vision::Point> points) const {
  const vision::ImageRow row = vision::place_crop(request, rule_, canvas_).row;
  for (vision::Point& point : points) {
    point = rule_.shape != vision::CropShape::aligned
                ? vision::to_image(row, point)
                : vision::Point{row.warp[0] * point.x + row.warp[1] * point.y + row.warp[2],
                                row.warp[3] * point.x + row.warp[4] * point.y + row.warp[5]};
  }
}

}  // namespace foveal
