// A RepVGG block that was exported as it is trained: convolutions side by side, and their sum.

#include <algorithm>
#include <functional>

#include "backends/cuda/rewrites/layer.h"
#include "core/convert.h"
#include "graph/editor.h"
#include "graph/pass.h"

namespace foveal::cuda {
namespace {

/// The tap of `wide`'s window that reads the pixel which the 1x1 convolution `point` reads, if both
/// also give the same number of pixels.
std::optional<std::int64_t> shared_tap(const Node& wide, const Layer& layer, const Node& point) {
  const Shape none{0, 0, 0, 0};
  const std::int64_t top = layer.shape[2] / 2;
  const std::int64_t left = layer.shape[3] / 2;
  const bool is_centred = layer.taps() % 2 == 1 &&
                          wide.get_ints("pads", none) == Shape{top, left, top, left} &&
                          wide.get_ints("dilations", {1, 1}) == Shape{1, 1};
  const bool moves_alike = point.get_ints("pads", none) == none &&
                           point.get_ints("strides", {1, 1}) == wide.get_ints("strides", {1, 1}) &&
                           point.get_string("auto_pad", "NOTSET") == "NOTSET" &&
                           wide.get_string("auto_pad", "NOTSET") == "NOTSET";
  return is_centred && moves_alike ? std::optional(layer.taps() / 2) : std::nullopt;
}

bool add_weights(Editor& editor, Node& sum, int side) {
  Graph& graph = editor.graph();
  const Node* wide = editor.producer(sum.inputs[side], "Conv");
  const Node* point = editor.producer(sum.inputs[1 - side], "Conv");
  if (wide == nullptr || point == nullptr || wide->inputs[0] != point->inputs[0] ||
      !editor.is_read_once(sum.inputs[0]) || !editor.is_read_once(sum.inputs[1]) ||
      graph[wide->inputs[1]].quantization != nullptr) {
    return false;
  }
  const std::optional<Layer> layer = layer_of(graph, *wide);
  const std::optional<Layer> small = layer_of(graph, *point);
  if (!layer || !small || small->groups != layer->groups ||
      small->shape != Shape{layer->outputs(), layer->shape[1], 1, 1}) {
    return false;
  }
  const std::optional<std::int64_t> tap = shared_tap(*wide, *layer, *point);
  if (!tap) return false;

  std::vector<float> weights = to_vector<float>(layer->weights);
  const std::vector<float> centres = to_vector<float>(small->weights);
  for (std::size_t i = 0; i < centres.size(); ++i) weights[i * layer->taps() + *tap] += centres[i];
  std::vector<float> bias = layer->bias;
  std::ranges::transform(bias, small->bias, bias.begin(), std::plus());
  const ValueId output = sum.outputs[0];
  sum = *wide;
  sum.outputs = {output};
  set_parameters(graph, sum, weights, layer->shape, bias, layer->dtype);
  return true;
}

/// conv(x) + pointwise(x) is one convolution, with the second's weights added at its centre.
void add_parallel_convs(Graph& graph) {
  Editor::run(graph, [](Editor& editor, Node& node) {
    if (node.is("Add") && !add_weights(editor, node, 0)) add_weights(editor, node, 1);
  });
}

const RegisterPass kParallelConvs({"add_parallel_convs", PassStage::gpu_fuse, add_parallel_convs,
                                   "merge-convs"});

}  // namespace
}  // namespace foveal::cuda
