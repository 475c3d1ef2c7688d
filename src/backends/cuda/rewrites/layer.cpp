#include "backends/cuda/rewrites/layer.h"

#include "core/convert.h"
#include "core/error.h"
#include "graph/passes/quantization.h"

namespace foveal::cuda {

std::optional<Layer> layer_of(const Graph& graph, const Node& node) {
  const Tensor* weights = graph.constant(node.input(1));
  const Tensor* bias = graph.constant(node.input(2));
  if (!node.is("Conv") || weights == nullptr || weights->shape().size() != 4 ||
      weights->dtype() == DType::f64 || (bias == nullptr && node.input(2) != kNoValue)) {
    return std::nullopt;
  }
  Layer layer{weights->shape(), weights->dtype(), node.get_int("group", 1), *weights};
  layer.bias = bias != nullptr ? to_vector<float>(*bias) : std::vector<float>(layer.outputs());
  layer.quantization =
      rescaled(graph[node.inputs[1]].quantization.get(), 0, std::vector(layer.bias.size(), 1.0));
  return std::ssize(layer.bias) == layer.outputs() ? std::optional(layer) : std::nullopt;
}

std::string geometry_of(const Node& node) {
  return fmt::format("{}{}{}{}", node.get_ints("strides", {1, 1}),
                     node.get_ints("pads", {0, 0, 0, 0}), node.get_ints("dilations", {1, 1}),
                     node.get_string("auto_pad", "NOTSET"));
}

bool is_pointwise(const Layer& layer, const Node& node) {
  return layer.groups == 1 && layer.taps() == 1 && geometry_of(node) == geometry_of(Node{});
}

void set_parameters(Graph& graph, Node& node, const std::vector<float>& weights, const Shape& shape,
                    const std::vector<float>& bias, DType dtype,
                    std::shared_ptr<const Quantization> quantization) {
  node.inputs = {
      node.inputs[0],
      graph.add_constant(node.name + "/weights", convert(make_tensor(weights, shape), dtype)),
      graph.add_constant(node.name + "/bias", convert(make_tensor(bias), dtype))};
  graph[node.inputs[1]].quantization = std::move(quantization);
}

}  // namespace foveal::cuda
