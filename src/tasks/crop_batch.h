#pragma once

#include <memory>
#include <span>
#include <vector>

#include "tasks/predictor_state.h"
#include "vision/crop_math.h"

namespace foveal {

/// The crops of one call, from any number of frames, for a head that takes crops.
class CropBatch {
 public:
  explicit CropBatch(const Predictor::State& state)
      : state_(state), executor_(state.network.acquire()) {}

  void add(const Image& frame, std::span<const Box> boxes);
  /// `boxes` is as for box_rows(). float32 boxes on the model's GPU are read where they are.
  void add(const Image& frame, const Tensor& boxes);

  /// A row for each box, in order.
  Result run();

 private:
  vision::CropRequest stage(const Image& image);

  const Predictor::State& state_;
  std::shared_ptr<Executor> executor_;
  std::vector<Tensor> copies_;
  std::vector<vision::CropRequest> requests_;
};

}  // namespace foveal
