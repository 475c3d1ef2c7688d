#pragma once

#include <cmath>
#include <optional>
#include <vector>

#include "core/convert.h"
#include "graph/graph.h"

namespace foveal {

/// x * scale + shift, with a value for each channel.
struct Affine {
  std::vector<double> scale;
  std::vector<double> shift;
};

/// Nothing unless the node is an inference BatchNormalization with constant statistics.
inline std::optional<Affine> batch_norm_affine(const Graph& graph, const Node& node) {
  if (!node.is("BatchNormalization") || node.outputs.size() != 1 ||
      node.get_int("training_mode", 0) != 0) {
    return std::nullopt;
  }
  // Gain, offset, mean and variance.
  std::vector<std::vector<double>> given;
  for (std::size_t i = 1; i <= 4; ++i) {
    const Tensor* tensor = graph.constant(node.input(i));
    if (tensor == nullptr || (i > 1 && tensor->size() != given[0].size())) return std::nullopt;
    given.push_back(to_vector<double>(*tensor));
  }
  Affine affine{given[0], given[1]};
  const double epsilon = node.get_float("epsilon", 1e-5F);
  for (std::size_t channel = 0; channel < affine.scale.size(); ++channel) {
    affine.scale[channel] /= std::sqrt(given[3][channel] + epsilon);
    affine.shift[channel] -= given[2][channel] * affine.scale[channel];
  }
  return affine;
}

}  // namespace foveal
