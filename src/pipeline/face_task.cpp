#include "pipeline/face_task.h"

#include <algorithm>
#include <utility>

namespace foveal {

pipeline::Task pipeline::face_task(const FacePipeline& faces) {
  const auto infer = [faces](std::span<Item* const> items) {
    std::vector<std::vector<Face>> found = faces(images_of(items));
    for (std::size_t index = 0; index < items.size(); ++index) {
      items[index]->result = std::move(found[index]);
    }
  };
  // A detector that takes one image at a time must not keep the later stages from batching.
  constexpr std::size_t kLeastBatch = 4;
  return {faces.device(), std::max(faces.max_batch(), kLeastBatch), infer};
}

ResultStream<std::vector<Face>> stream(const FacePipeline& faces, std::vector<std::string> inputs,
                                       const StreamOptions& options) {
  return ResultStream<std::vector<Face>>(
      pipeline::start(pipeline::face_task(faces), std::move(inputs), options));
}

}  // namespace foveal
