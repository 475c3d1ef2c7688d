#include <algorithm>

#include "graph/ops/op_info.h"
#include "graph/pass.h"
#include "graph/pattern.h"
#include "graph/propagate.h"

namespace foveal {
namespace {

constexpr int kLayerNormOpset = 17;

bool averages_last_axis(const Editor& editor, const Node& mean) {
  const auto axes = setting_ints(mean, operands_of(editor.graph(), mean), "axes");
  const std::optional<Shape>& shape = editor.graph()[mean.inputs[0]].shape;
  return mean.get_int("keepdims", 1) != 0 && axes && axes->size() == 1 &&
         (axes->front() == -1 || (shape && axes->front() + 1 == std::ssize(*shape)));
}

bool squares(const Editor& editor, const Node& power) {
  return editor.scalar(power.input(1)) == 2.0;
}

/// A constant with a value for each position of the input's last axis.
bool runs_along(const Graph& graph, ValueId id, ValueId input) {
  const Tensor* tensor = graph.constant(id);
  const std::optional<Shape>& shape = graph[input].shape;
  return tensor != nullptr && tensor->shape().size() == 1 && tensor->size() > 1 && shape &&
         !shape->empty() && (shape->back() < 0 || shape->back() == tensor->size());
}

/// (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon) * gain
void fuse_gain(Graph& graph) {
  const Pattern x;
  const Pattern epsilon;
  const Pattern gain;
  const Pattern centered("Sub", {x, Pattern("ReduceMean", {x}, averages_last_axis)});
  const Pattern squared =
      Pattern::either(Pattern("Pow", {centered}, squares), Pattern("Mul", {centered, centered}));
  const Pattern variance("ReduceMean", {squared}, averages_last_axis);
  const Pattern deviation("Sqrt", {Pattern("Add", {variance, epsilon})});
  const Pattern scaled("Mul", {Pattern("Div", {centered, deviation}).read_once(), gain});

  Editor::run(graph, [&](Editor& editor, Node& node) {
    for (const Match& match : scaled.matches(editor, node)) {
      const std::optional<double> small = editor.scalar(match[epsilon]);
      if (!small || !runs_along(graph, match[gain], match[x])) continue;
      editor.become("LayerNormalization", {match[x], match[gain]},
                    {{"epsilon", static_cast<float>(*small)}});
      node.opset = std::max(node.opset, kLayerNormOpset);
      return;
    }
  });
}

bool lacks_offset(const Editor& /*editor*/, const Node& norm) {
  return norm.inputs.size() == 2 && norm.outputs.size() == 1 && norm.get_int("axis", -1) == -1;
}

void fuse_offset(Graph& graph) {
  const Pattern x;
  const Pattern gain;
  const Pattern offset;
  const Pattern normalized("LayerNormalization", {x, gain}, lacks_offset);
  const Pattern shifted("Add", {normalized.read_once(), offset});

  Editor::run(graph, [&](Editor& editor, Node& node) {
    for (const Match& match : shifted.matches(editor, node)) {
      if (!runs_along(graph, match[offset], match[x])) continue;
      const Node& norm = *editor.producer(match[normalized]);
      editor.become(norm.op, {match[x], match[gain], match[offset]}, norm.attributes);
      node.opset = norm.opset;
      return;
    }
  });
}

const RegisterPass kGain({"layer_norm_gain", PassStage::fuse, fuse_gain});
const RegisterPass kOffset({"layer_norm_offset", PassStage::fuse, fuse_offset});

}  // namespace
}  // namespace foveal
