#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/model.h"
#include "engine/runner.h"
#include "foveal/image.h"
#include "kernels/image_math.h"
#include "tasks/preprocessing.h"

namespace foveal {

/// The input of a model that takes the picture.
struct ImageInput {
  std::size_t index = 0;
  kernels::Layout layout = kernels::Layout::nchw;
  DType dtype = DType::f32;
  int channels = 3;
  /// Zero where the model leaves it open.
  kernels::Size size{};
};

/// Nothing if no input looks like a picture.
std::optional<ImageInput> find_image_input(const Graph& graph);

/// The canvas for a fit that does not follow the picture: the model's own size, else the
/// profile's, the recipe's, the metadata's, or 640.
kernels::Size usual_canvas(const Model& model, const ImageInput& input,
                           const Preprocessing& preprocessing);

/// Every input's shape for one picture on `canvas`. Throws Unsupported if the model has an input
/// that is not the picture, its mask or its size.
std::vector<Shape> row_shapes(const Graph& graph, const ImageInput& input, kernels::Size canvas);

/// A network behind Preprocess. Its inputs are the table and, if its size varies, the canvas.
struct ImageGraph {
  Graph graph;
  ValueId table = kNoValue;
  ValueId canvas = kNoValue;
};

/// A model that runs on image tables, with a task's own operators behind it. Thread-safe.
class ImageNetwork {
 public:
  /// `finish` appends nodes and sets the graph's outputs, each with a row for each of the table's.
  /// A pass takes `largest_batch` rows at most, unless the model fixes its batch.
  ImageNetwork(std::shared_ptr<Model> model, Preprocessing preprocessing,
               std::int64_t largest_batch, const std::function<void(ImageGraph&)>& finish);

  const Preprocessing& preprocessing() const { return preprocessing_; }
  /// Pictures of different sizes may need different canvases, and so different runs.
  bool canvas_varies() const { return canvas_varies_; }
  kernels::Size canvas_for(kernels::Size picture) const;
  /// The most rows that one pass takes.
  std::int64_t largest_batch() const;

  std::shared_ptr<Executor> acquire() const { return runner_->acquire(); }

  /// `table` has any number of rows, and is on the host or the model's device.
  std::vector<Tensor> run(Executor& executor, const Tensor& table, kernels::Size canvas,
                          bool outputs_on_device = false) const;

  /// Builds and runs every size of pass.
  void warm_up() const;
  PlanReport describe(std::int64_t rows) const;

 private:
  std::vector<Shape> input_shapes(std::int64_t rows, kernels::Size canvas) const;

  std::shared_ptr<Model> model_;
  Preprocessing preprocessing_;
  bool canvas_varies_ = false;
  /// The only canvas, or a typical one.
  kernels::Size canvas_{};
  kernels::Size largest_canvas_{};
  std::shared_ptr<Program> program_;
  std::unique_ptr<Runner> runner_;
};

}  // namespace foveal
