#include "pipeline/embedding_task.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "foveal/error.h"
#include "tasks/boxes.h"

namespace foveal {

pipeline::Task pipeline::embedding_task(const Embedder& embedder,
                                        std::function<std::vector<Box>(const Frame&)> boxes_of) {
  constexpr std::size_t kFramesWithBoxes = 8;
  const std::size_t batch = boxes_of ? kFramesWithBoxes : embedder.predictor().max_batch();
  auto infer = [embedder, boxes_of = std::move(boxes_of)](std::span<Item* const> items) {
    std::vector<std::vector<Box>> boxes(items.size());
    for (std::size_t index = 0; index < items.size(); ++index) {
      Item& item = *items[index];
      try {
        std::vector<Box> given = boxes_of ? boxes_of(item) : std::vector{whole_box(item.image)};
        refuse_fractions(given);
        boxes[index] = std::move(given);
      } catch (const InvalidInput& error) {
        // Thrown on, it would also fail the pipeline's trial picture, and pass for the model's
        // fault.
        item.error = error.what();
      }
    }
    const std::vector<Result> results = embedder.predictor()(images_of(items), boxes);
    for (std::size_t index = 0; index < items.size(); ++index) {
      if (items[index]->error.empty()) items[index]->result = to_embeddings(results[index]);
    }
  };
  return {.device = embedder.engine().device(),
          .batch = std::max(batch, kFramesWithBoxes),
          .infer = std::move(infer)};
}

ResultStream<Embeddings> stream(const Embedder& embedder, std::vector<std::string> inputs,
                                const StreamOptions& options,
                                std::function<std::vector<Box>(const Frame&)> boxes_of) {
  return ResultStream<Embeddings>(pipeline::start(
      pipeline::embedding_task(embedder, std::move(boxes_of)), std::move(inputs), options));
}

}  // namespace foveal
