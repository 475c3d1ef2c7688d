#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "foveal/faces.h"
#include "tasks/crop_network.h"
#include "tasks/faces/pack.h"

namespace foveal::faces {

/// A stage that looks at each face's crop. Thread-safe.
class CropStage {
 public:
  CropStage(Stage stage, std::shared_ptr<Model> model, const StageSetup& setup);

  const std::string& model_name() const { return model_->name(); }
  bool needs_points() const { return recipe_.crop.shape == vision::CropShape::aligned; }
  const CropNetwork& network() const { return network_; }

  /// Fills in this stage's part of each face, from what network() gave for `requests`.
  void read(std::span<const Tensor> outputs, std::span<const vision::CropRequest> requests,
            std::span<Face* const> faces) const;

 private:
  void choose_outputs(Graph& graph) const;
  void read_landmarks(std::span<const float> values, const vision::CropRequest& request,
                      Face& face) const;
  void read_attributes(std::span<const std::span<const float>> outputs, Face& face) const;
  float mask_probability(std::span<const float> values) const;

  Stage stage_;
  std::shared_ptr<Model> model_;
  Recipe recipe_;
  /// Indices of the model's outputs that the stage reads.
  std::vector<std::size_t> outputs_;
  bool gives_probabilities_ = false;
  CropNetwork network_;
};

}  // namespace foveal::faces
