#pragma once

#include <memory>
#include <span>
#include <vector>

#include "foveal/faces.h"
#include "tasks/faces/pack.h"
#include "tasks/image_network.h"
#include "vision/decode_math.h"

namespace foveal::faces {

/// The detection stage: boxes, scores and five points. Thread-safe.
class FaceFinder {
 public:
  FaceFinder(const StageSetup& setup, const FaceOptions& face_options);

  Device device() const { return model_->backend().device(); }
  bool gives_points() const { return gives_points_; }
  const ImageNetwork& network() const { return *network_; }

  /// `images` come from stage_image() on `executor`, and their pixels are complete on return.
  std::vector<std::vector<Face>> find(Executor& executor,
                                      std::span<const vision::ImageRow> images) const;

 private:
  std::vector<Face> faces_in(const Tensor& rows) const;

  std::shared_ptr<Model> model_;
  Recipe recipe_;
  bool gives_points_ = false;
  std::unique_ptr<ImageNetwork> network_;
};

}  // namespace foveal::faces
