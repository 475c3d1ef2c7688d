#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "foveal/faces.h"
#include "tasks/faces/pack.h"
#include "tasks/image_network.h"
#include "vision/decode_math.h"

namespace foveal::faces {

struct FinderRecipe {
  enum class Head : std::uint8_t { yunet, scrfd };

  Head head = Head::yunet;
  Preprocessing input;
  float conf = 0;
  float iou = 0;
  int max_det = 1000;

  static FinderRecipe built_in(std::string_view name);
  void read(Settings& settings);
};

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
  vision::ImageRow placed(vision::ImageRow row, vision::Size canvas) const;
  std::vector<Face> faces_in(const Tensor& rows) const;

  std::shared_ptr<Model> model_;
  FinderRecipe recipe_;
  bool gives_points_ = false;
  std::unique_ptr<ImageNetwork> network_;
};

}  // namespace foveal::faces
