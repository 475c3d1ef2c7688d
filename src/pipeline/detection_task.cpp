#include <utility>

#include "pipeline/task.h"
#include "tasks/detector_state.h"

namespace foveal {

pipeline::Task pipeline::detection_task(const Detector& detector) {
  const Device device = detector.engine().device();
  const std::size_t batch = batch_size(detector);
  // A GPU tunes each size of batch, which takes far longer than filling up the last, short one.
  const bool fill = device.is_cuda() && !detector.state()->network.canvas_varies();
  return {device, batch, [detector, batch, fill](std::span<Item* const> items) {
            std::vector<Image> images = images_of(items);
            if (fill) {
              Image pixel = images[0];
              pixel.width = pixel.height = 1;
              images.resize(batch, pixel);
            }
            std::vector<Detections> results = detector(images);
            for (std::size_t i = 0; i < items.size(); ++i) items[i]->result = std::move(results[i]);
          }};
}

ResultStream<Detections> stream(const Detector& detector, std::vector<std::string> inputs,
                                const StreamOptions& options) {
  return ResultStream<Detections>(
      pipeline::start(pipeline::detection_task(detector), std::move(inputs), options));
}

}  // namespace foveal
