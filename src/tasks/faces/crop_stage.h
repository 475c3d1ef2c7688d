#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "foveal/faces.h"
#include "tasks/crops.h"
#include "tasks/faces/pack.h"

namespace foveal::faces {

/// A stage that looks at each face's crop. Thread-safe.
class CropStage {
 public:
  CropStage(Stage stage, std::shared_ptr<Model> model, const StageSetup& setup);

  const std::string& model_name() const { return model_->name(); }
  bool needs_points() const { return recipe_.crop.shape == vision::CropShape::aligned; }
  const ImageNetwork& network() const { return network_; }

  /// This stage's column, from what network() gave for `requests`. Attributes get their names.
  Tensor read(std::span<const Tensor> outputs, std::span<const vision::CropRequest> requests,
              Column& column) const;

 private:
  void choose_outputs(Graph& graph) const;
  // Each table is float32 [faces, values].
  Tensor read_landmarks(const Tensor& table, std::span<const vision::CropRequest> requests) const;
  Tensor read_attributes(std::span<const Tensor> tables, std::vector<std::string>& names) const;
  float mask_probability(std::span<const float> values) const;

  Stage stage_;
  std::shared_ptr<Model> model_;
  Recipe recipe_;
  /// Indices of the model's outputs that the stage reads.
  std::vector<std::size_t> outputs_;
  bool gives_probabilities_ = false;
  ImageNetwork network_;
};

}  // namespace foveal::faces
