#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace foveal::cuda {

/// A two-dimensional Conv with constant parameters.
struct Layer {
  Shape shape;
  DType dtype;
  std::int64_t groups;
  Tensor weights;
  std::vector<float> bias;
  /// With a scale for each filter. Null unless the model quantizes the weights so.
  std::shared_ptr<const Quantization> quantization;

  std::int64_t outputs() const { return shape[0]; }
  std::int64_t taps() const { return shape[2] * shape[3]; }
  bool is_depthwise() const { return groups == outputs() && shape[1] == 1 && taps() <= 9; }
};

std::optional<Layer> layer_of(const Graph& graph, const Node& node);

/// Equal for convolutions whose windows move alike.
std::string geometry_of(const Node& node);
bool is_pointwise(const Layer& layer, const Node& node);

/// Gives a Conv new weights and bias.
void set_parameters(Graph& graph, Node& node, const std::vector<float>& weights, const Shape& shape,
                    const std::vector<float>& bias, DType dtype,
                    std::shared_ptr<const Quantization> quantization = {});

}  // namespace foveal::cuda
