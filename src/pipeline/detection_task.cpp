#include <utility>

#include "foveal/unstable/tasks.h"
#include "pipeline/task.h"

namespace foveal {

namespace {

using pipeline::Item;

template <class Model>
pipeline::Task task_for(const Model& detector, const Predictor& predictor) {
  const Device device = detector.engine().device();
  const std::size_t batch = predictor.max_batch();
  // A GPU tunes each size of batch, which takes far longer than filling up the last, short one.
  const bool fill =
      device.is_cuda() && predictor.task() != "embed" && unstable::has_one_input_size(predictor);
  return {device, batch, [detector, batch, fill](std::span<Item* const> items) {
            std::vector<Image> images = images_of(items);
            if (fill) {
              Image pixel = images[0];
              pixel.width = pixel.height = 1;
              images.resize(batch, pixel);
            }
            auto results = detector(images);
            for (std::size_t i = 0; i < items.size(); ++i) items[i]->result = std::move(results[i]);
          }};
}

}  // namespace

pipeline::Task pipeline::detection_task(const Detector& detector) {
  return task_for(detector, detector.predictor());
}

ResultStream<Result> stream(const Predictor& predictor, std::vector<std::string> inputs,
                            const StreamOptions& options) {
  return ResultStream<Result>(
      pipeline::start(task_for(predictor, predictor), std::move(inputs), options));
}

ResultStream<Detections> stream(const Detector& detector, std::vector<std::string> inputs,
                                const StreamOptions& options) {
  return ResultStream<Detections>(
      pipeline::start(pipeline::detection_task(detector), std::move(inputs), options));
}

}  // namespace foveal
