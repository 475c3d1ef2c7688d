#include "foveal/detector.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "tasks/detector_state.h"
#include "tasks/image_table.h"

namespace foveal {
namespace {

using vision::Detection;
using vision::ImageRow;
using vision::Size;

ImageRow stage(const Detector::State& state, const Image& image, Size canvas, Executor& executor,
               std::vector<Tensor>& copies) {
  const ImageRow row = stage_image(image, state.engine.device(), executor, copies);
  return detection_row(row, state.network, canvas, state.recipe);
}

/// One image's part of Detect's output, on the host.
Detections unpack(const Detector::State& state, const Tensor& output, std::size_t image) {
  const auto index = static_cast<std::int64_t>(image);
  const std::vector<Detection> rows = rows_in_use<Detection>(output.rows(index, index + 1));
  const std::size_t labels = state.recipe.labels.size();
  Detections result;
  result.boxes.reserve(rows.size());
  result.scores.reserve(rows.size());
  result.classes.reserve(rows.size());
  for (const Detection& found : rows) {
    if (labels > 0 && static_cast<std::size_t>(found.class_id) >= labels) {
      fail("the model gave class {}, so it has at least {} classes, but there are {} labels",
           found.class_id, found.class_id + 1, labels);
    }
    result.boxes.push_back({found.box.x1, found.box.y1, found.box.x2, found.box.y2});
    result.scores.push_back(found.score);
    result.classes.push_back(found.class_id);
  }
  return result;
}

}  // namespace

Detector::Detector(const std::string& model, const DetectorOptions& detector_options,
                   const Options& options)
    : state_(make_detector_state(Engine(model, options), detector_options)) {}

std::vector<Detections> Detector::operator()(std::span<const Image> images) const {
  const ImageNetwork& network = state_->network;
  for (const Image& image : images) check_image(image);
  const std::size_t batch = batch_size(*this);
  std::vector<Detections> results(images.size());
  const std::shared_ptr<Executor> executor = network.acquire();
  for (const auto& [canvas, indices] : network.group_by_canvas(images)) {
    // A pass at a time, so that a long list does not have to fit in the device's memory.
    for (std::size_t first = 0; first < indices.size(); first += batch) {
      const std::span pass =
          std::span(indices).subspan(first, std::min(batch, indices.size() - first));
      std::vector<Tensor> copies;
      std::vector<ImageRow> rows;
      rows.reserve(pass.size());
      for (const std::size_t index : pass)
        rows.push_back(stage(*state_, images[index], canvas, *executor, copies));
      const Tensor output = network.run(*executor, table_over(rows), canvas)[0];
      for (std::size_t i = 0; i < pass.size(); ++i) results[pass[i]] = unpack(*state_, output, i);
    }
  }
  return results;
}

Detections Detector::operator()(const Image& image) const {
  return std::move((*this)(std::span(&image, 1))[0]);
}

DeviceDetections Detector::detect_on_device(const Image& image) const {
  check_image(image);
  const ImageNetwork& network = state_->network;
  const Size canvas = network.canvas_for({image.width, image.height});
  const std::shared_ptr<Executor> executor = network.acquire();
  std::vector<Tensor> copies;
  const ImageRow row = stage(*state_, image, canvas, *executor, copies);
  const Tensor output = network.run(*executor, table_over({&row, 1}), canvas, true)[0];
  const Tensor on_host(output.dtype(), output.shape());
  executor->copy(output, on_host);
  executor->synchronize();

  DeviceDetections result{.image = image, .detections = unpack(*state_, on_host, 0)};
  if (!copies.empty()) {
    result.image.data = row.pixels;
    result.image.stride = row.stride;
    result.image.device = copies[0].device();
    result.image.owner = copies[0].owner();
  }
  const auto* boxes =
      static_cast<const std::byte*>(output.data()) + state_->capacity * sizeof(Detection);
  result.boxes =
      Tensor::wrap(boxes, DType::f32, {static_cast<std::int64_t>(result.detections.size()), 4},
                   output.device(), output.owner());
  return result;
}

const std::vector<std::string>& Detector::labels() const { return state_->recipe.labels; }

const std::string& Detector::recipe() const { return state_->recipe.name; }

const Engine& Detector::engine() const { return state_->engine; }

void Detector::warm_up() const { state_->network.warm_up(); }

}  // namespace foveal
