#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "engine/model.h"
#include "tasks/preprocessing.h"

namespace foveal {

/// The input of a model that takes the picture.
struct ImageInput {
  std::size_t index = 0;
  vision::Layout layout = vision::Layout::nchw;
  DType dtype = DType::f32;
  int channels = 3;
  /// Zero where the model leaves it open.
  vision::Size size{};

  /// The height and width in a shape that this input may take.
  vision::Size size_in(const Shape& shape) const;
};

/// Nothing if no input looks like a picture.
std::optional<ImageInput> find_image_input(const Graph& graph);
/// Throws Unsupported, with the inputs that there are, if none does.
ImageInput require_image_input(const Graph& graph);

/// The shapes that the options allow for the picture, or null.
const ShapeRange* profile_of(const Model& model, const ImageInput& input);

/// The canvas for a fit that does not follow the picture: the model's own size, else imgsz, the
/// profile's, the recipe's, the metadata's, or 640.
vision::Size usual_canvas(const Model& model, const ImageInput& input,
                          const Preprocessing& preprocessing);

/// Every input's shape for one picture on `canvas`. Throws Unsupported if the model has an input
/// that is not the picture or a SideInput.
std::vector<Shape> row_shapes(const Graph& graph, const ImageInput& input, vision::Size canvas);

/// specialize() for one picture on `canvas`, or for the batch that the model fixes.
Graph specialize_for(const Graph& graph, const ImageInput& input, vision::Size canvas);

/// Takes the graph's inputs away, and computes them from `table` and `canvas`: the picture with
/// `op`, and the rest as SideInput says.
void compute_inputs(Graph& graph, const ImageInput& input, const vision::Preprocess& op,
                    ValueId table, ValueId canvas);

/// Does the model take a mask that tells the picture from its padding?
bool takes_mask(const Graph& graph);

}  // namespace foveal
