#include <algorithm>
#include <cmath>

#include "backends/cuda/rewrites/layer.h"
#include "core/convert.h"
#include "graph/editor.h"
#include "graph/pass.h"
#include "vision/preprocess.h"

namespace foveal::cuda {
namespace {

/// An 8-bit weight less its zero point is at most this.
constexpr int kMostSteps = 255;
/// Of a weight: a few roundings in fp32.
constexpr float kSlack = 1e-6F;

/// From 1 to 2 in size. The rest of the number is a power of two, which fp16 multiplies by exactly.
float mantissa_of(float number) { return std::scalbn(number, -std::ilogb(number)); }

/// The number that all of `weights` are small whole multiples of, or 0. Weights that have one by
/// chance come to no harm.
float common_step(std::span<const float> weights) {
  float largest = 0;
  for (const float weight : weights) largest = std::max(largest, std::abs(weight));
  if (largest == 0) return 1;
  for (int steps = 1; steps <= kMostSteps; ++steps) {
    const float step = largest / static_cast<float>(steps);
    const auto is_whole = [step](float weight) {
      return std::abs(weight - std::round(weight / step) * step) <= kSlack * std::abs(weight);
    };
    if (std::isnormal(step) && std::ranges::all_of(weights, is_whole)) return step;
  }
  return 0;
}

/// One for the layer, or one for each filter, or none.
std::vector<float> steps_of(const Layer& layer) {
  const std::span<const float> weights = layer.weights.values<const float>();
  const std::size_t length = weights.size() / layer.outputs();
  std::vector<float> steps;
  for (std::size_t first = 0; first < weights.size(); first += length) {
    steps.push_back(common_step(weights.subspan(first, length)));
    if (steps.back() == 0) return {};
  }
  const float shared = common_step(weights);
  return shared != 0 ? std::vector{shared} : steps;
}

/// Weights that were quantized become whole numbers again, which fp16 holds exactly, and their
/// scale multiplies the convolution's sums.
void split_off_scales(Editor& editor, Node& node) {
  const std::optional<Layer> layer = layer_of(editor.graph(), node);
  // The depthwise kernel keeps its weights in fp32.
  if (!layer || layer->dtype != DType::f32 || layer->weights.size() == 0 ||
      layer->groups == layer->outputs())
    return;
  const std::vector<float> steps = steps_of(*layer);
  std::vector<float> scales;
  scales.reserve(steps.size());
  for (const float step : steps) scales.push_back(mantissa_of(step));
  if (std::ranges::all_of(scales, [](float scale) { return scale == 1; })) return;

  std::vector<float> weights = to_vector<float>(layer->weights);
  std::vector<float> bias = layer->bias;
  const std::size_t length = weights.size() / bias.size();
  for (std::size_t item = 0; item < weights.size(); ++item) {
    const std::size_t filter = item / length % steps.size();
    weights[item] = std::round(weights[item] / steps[filter]) * (steps[filter] / scales[filter]);
  }
  for (std::size_t filter = 0; filter < bias.size(); ++filter)
    bias[filter] /= scales[filter % scales.size()];
  set_parameters(editor.graph(), node, weights, layer->shape, bias, DType::f32);
  const ValueId sums = editor.add("Conv", node.inputs, node.attributes);
  editor.graph()[sums].dtype = DType::f32;
  editor.become("Mul", {sums, editor.constant(make_tensor(scales, {std::ssize(scales), 1, 1}))});
}

/// A photo's pixels are scaled by a power of two, which fp16 holds exactly, and the rest of their
/// scale moves into the weights of the first convolution.
void move_pixel_scale(Editor& editor, Node& node) {
  if (!node.is_native("Preprocess") || !editor.is_read_once(node.outputs[0])) return;
  auto op = vision::Preprocess::from_node(node);
  const float gain = op.gain[0];
  if (op.dtype != DType::f32 || op.bias != std::array<float, 3>{} ||
      op.gain != std::array{gain, gain, gain} || !std::isnormal(gain)) {
    return;
  }
  Node& conv = editor.node(editor.uses().only_consumer(node.outputs[0]));
  const std::optional<Layer> layer = layer_of(editor.graph(), conv);
  const float scale = mantissa_of(gain);
  if (!layer || scale == 1) return;
  std::vector<float> weights = to_vector<float>(layer->weights);
  for (float& weight : weights) weight *= scale;
  set_parameters(editor.graph(), conv, weights, layer->shape, layer->bias, layer->dtype);
  op.gain.fill(gain / scale);
  for (float& fill : op.fill) fill /= scale;
  node.attributes = op.to_node(kNoValue, kNoValue, kNoValue).attributes;
}

void keep_scales_exact(Graph& graph) {
  Editor::run(graph, move_pixel_scale);
  Editor::run(graph, split_off_scales);
}

const RegisterPass kExactScales({.name = "keep_scales_exact",
                                 .stage = PassStage::gpu_rescale,
                                 .run = keep_scales_exact,
                                 .option = "exact-scales",
                                 .only_in_fp16 = true});

}  // namespace
}  // namespace foveal::cuda
