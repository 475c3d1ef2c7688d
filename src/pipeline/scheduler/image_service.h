#pragma once

#include <memory>
#include <vector>

#include "core/thread_pool.h"
#include "pipeline/scheduler/batcher.h"

namespace foveal::scheduler {

struct ImageRequest final : RequestFor<Result> {
  /// A file becomes an image once it is decoded.
  Scheduler::Picture picture;
  Thresholds thresholds;
  /// As it will be once it is upright.
  int width = 0;
  int height = 0;
};

/// A Scheduler over Predictors. A pool of threads decodes files, apart from the JPEG files that
/// nvJPEG can take: it only checks those, and a lane decodes its whole batch on the GPU.
class ImageService {
 public:
  ImageService(const std::vector<Predictor>& replicas, const SchedulerOptions& options);
  ImageService(const ImageService&) = delete;
  ImageService& operator=(const ImageService&) = delete;
  ~ImageService() { batcher_.close(); }

  void submit(const std::shared_ptr<ImageRequest>& request);

  std::int64_t max_batch() const { return max_batch_; }
  Batcher& batcher() { return batcher_; }

 private:
  Lanes open_lanes(const std::vector<Predictor>& replicas, const SchedulerOptions& options);
  /// Checks what is quick to check, and sets the request's size and key.
  void examine(ImageRequest& request) const;
  void decode(ImageRequest& request) const;

  Predictor first_;
  std::int64_t max_batch_;
  bool has_nvjpeg_ = false;
  Batcher batcher_;
  ThreadPool decoders_;
};

}  // namespace foveal::scheduler
