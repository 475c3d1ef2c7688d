#include <algorithm>
#include <limits>

#include "core/shape.h"
#include "graph/editor.h"
#include "graph/ops/shape_rules.h"
#include "graph/pass.h"
#include "graph/passes/affine.h"
#include "graph/passes/quantization.h"

namespace foveal {
namespace {

/// A constant that broadcasts along the second of `rank` axes only, as a value for each channel.
std::optional<std::vector<double>> per_channel(const Tensor* tensor, std::size_t rank,
                                               std::int64_t channels) {
  if (tensor == nullptr || tensor->shape().size() > rank) return std::nullopt;
  std::vector<double> values = to_vector<double>(*tensor);
  if (values.size() == 1) return std::vector(channels, values[0]);
  const Shape shape = padded_to_rank(tensor->shape(), rank);
  if (shape[1] != channels || values.size() != channels) return std::nullopt;
  return values;
}

/// What `node` does to its input number `side`.
std::optional<Affine> affine_of(const Graph& graph, const Node& node, int side, std::size_t rank,
                                std::int64_t channels) {
  if (node.is("BatchNormalization")) {
    std::optional<Affine> affine = batch_norm_affine(graph, node);
    return affine && affine->scale.size() == channels ? affine : std::nullopt;
  }
  auto values = per_channel(graph.constant(node.inputs[1 - side]), rank, channels);
  if (!values) return std::nullopt;
  for (double& value : *values)
    value = node.is("Div") ? 1 / value : node.is("Sub") ? -value : value;
  if (node.is("Mul") || node.is("Div")) return Affine{*values, std::vector(channels, 0.0)};
  return Affine{std::vector(channels, 1.0), *values};
}

/// Where each output channel's weights lie: in runs of `run` elements, which cycle through
/// `per_group` channels, and move on to the next group every `group_runs` runs.
struct WeightLayout {
  /// The weights' axis along which the channels run, within a group.
  int axis;
  std::int64_t channels;
  std::int64_t run;
  std::int64_t per_group;
  std::int64_t group_runs;
};

WeightLayout layout_of(const Node& layer, const Shape& shape) {
  if (layer.is("Conv") || layer.get_int("transB", 0) != 0) {
    return {0, shape[0], element_count(std::span(shape).subspan(1)), shape[0], shape[0]};
  }
  const std::int64_t groups = std::clamp<std::int64_t>(layer.get_int("group", 1), 1, shape[0]);
  return {1, shape[1] * groups, element_count(std::span(shape).subspan(2)), shape[1],
          ceil_div(shape[0], groups) * shape[1]};
}

/// Nothing if a value would leave the type's range.
std::optional<Tensor> narrowed(const Tensor& floats, DType dtype) {
  const float most = dtype == DType::f16 ? 65504 : std::numeric_limits<float>::max();
  for (const float value : floats.values<const float>()) {
    if (!(std::abs(value) <= most)) return std::nullopt;
  }
  return convert(floats, dtype);
}

std::optional<Tensor> scaled(const Tensor& weights, const WeightLayout& layout,
                             const std::vector<double>& scale) {
  if (std::ranges::count(scale, 1.0) == std::ssize(scale)) return weights;
  const Tensor source = convert(weights, DType::f32);
  const Tensor result(DType::f32, weights.shape());
  const float* from = source.values<const float>().data();
  float* to = result.values<float>().data();
  for (std::int64_t run = 0; run < weights.size() / layout.run; ++run) {
    const double factor =
        scale[run / layout.group_runs * layout.per_group + run % layout.per_group];
    for (std::int64_t i = 0; i < layout.run; ++i) *to++ = static_cast<float>(*from++ * factor);
  }
  return narrowed(result, weights.dtype());
}

bool fold(Editor& editor, Node& node, int side) {
  const Graph& graph = editor.graph();
  const Node* layer = editor.producer(node.inputs[side]);
  if (layer == nullptr || !(layer->is("Conv") || layer->is("ConvTranspose") || layer->is("Gemm")) ||
      !editor.is_read_once(node.inputs[side])) {
    return false;
  }
  const Tensor* weights = graph.constant(layer->inputs[1]);
  if (weights == nullptr || weights->size() == 0 || weights->shape().size() < 2 ||
      (weights->dtype() != DType::f32 && weights->dtype() != DType::f16)) {
    return false;
  }
  const WeightLayout layout = layout_of(*layer, weights->shape());
  const auto affine = affine_of(graph, node, side, weights->shape().size(), layout.channels);
  auto bias = layer->input(2) == kNoValue
                  ? std::vector(layout.channels, 0.0)
                  : per_channel(graph.constant(layer->input(2)), 2, layout.channels);
  if (!affine || !bias) return false;

  const double beta = layer->get_float("beta", 1.0F);
  for (std::size_t i = 0; i < bias->size(); ++i) {
    (*bias)[i] = (*bias)[i] * beta * affine->scale[i] + affine->shift[i];
  }
  const auto new_weights = scaled(*weights, layout, affine->scale);
  const auto new_bias = narrowed(convert(make_tensor(*bias), DType::f32), weights->dtype());
  if (!new_weights || !new_bias) return false;

  const auto quantization =
      layout.per_group == layout.channels
          ? rescaled(graph[layer->inputs[1]].quantization.get(), layout.axis, affine->scale)
          : nullptr;
  const ValueId output = node.outputs[0];
  node = *layer;
  node.attributes.erase("beta");
  node.inputs = {layer->inputs[0], editor.constant(*new_weights), editor.constant(*new_bias)};
  node.outputs = {output};
  editor.graph()[node.inputs[1]].quantization = quantization;
  return true;
}

void fold_scales(Graph& graph) {
  Editor::run(graph, [](Editor& editor, Node& node) {
    if (node.is("Mul") || node.is("Add")) {
      if (!fold(editor, node, 0)) fold(editor, node, 1);
    } else if (node.is("BatchNormalization") || node.is("Div") || node.is("Sub")) {
      fold(editor, node, 0);
    }
  });
}

const RegisterPass kFoldScales({"fold_scales", PassStage::fold, fold_scales, "fold-scales"});

}  // namespace
}  // namespace foveal
