#include <algorithm>

#include "core/convert.h"
#include "graph/passes/editor.h"

namespace foveal {
namespace {

constexpr int kLayerNormOpset = 17;

/// The value whose mean over the last axis `id` is, or kNoValue.
ValueId averaged(const Editor& editor, ValueId id) {
  const Node* mean = editor.producer(id, "ReduceMean");
  if (mean == nullptr || mean->get_int("keepdims", 1) == 0) return kNoValue;
  const Tensor* given = editor.graph().constant(mean->input(1));
  const auto axes = given != nullptr ? to_vector<std::int64_t>(*given) : mean->get_ints("axes");
  const std::optional<Shape>& shape = editor.graph()[mean->inputs[0]].shape;
  const bool is_last =
      axes.size() == 1 && (axes[0] == -1 || (shape && axes[0] + 1 == shape->size()));
  return is_last ? mean->inputs[0] : kNoValue;
}

bool is_square_of(const Editor& editor, ValueId id, ValueId base) {
  const Node* node = editor.producer(id);
  if (node == nullptr || node->input(0) != base) return false;
  return (node->is("Pow") && editor.scalar(node->inputs[1]) == 2.0) ||
         (node->is("Mul") && node->inputs[1] == base);
}

/// A constant with a value for each position of the input's last axis.
bool runs_along(const Graph& graph, ValueId id, ValueId input) {
  const Tensor* tensor = graph.constant(id);
  const std::optional<Shape>& shape = graph[input].shape;
  return tensor != nullptr && tensor->shape().size() == 1 && tensor->size() > 1 && shape &&
         !shape->empty() && (shape->back() < 0 || shape->back() == tensor->size());
}

/// Matches (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon) * gain.
bool fuse_gain(Editor& editor, Node& node, ValueId normalized, ValueId gain) {
  const Node* divide = editor.producer(normalized, "Div");
  if (divide == nullptr || !editor.is_read_once(normalized)) return false;
  const Node* centre = editor.producer(divide->inputs[0], "Sub");
  const Node* root = editor.producer(divide->inputs[1], "Sqrt");
  const Node* guard = root == nullptr ? nullptr : editor.producer(root->inputs[0], "Add");
  if (centre == nullptr || guard == nullptr) return false;
  const ValueId input = centre->inputs[0];
  const std::optional<double> epsilon = editor.scalar(guard->inputs[1]);
  if (!epsilon || averaged(editor, centre->inputs[1]) != input ||
      !is_square_of(editor, averaged(editor, guard->inputs[0]), centre->outputs[0]) ||
      !runs_along(editor.graph(), gain, input)) {
    return false;
  }
  editor.become("LayerNormalization", {input, gain}, {{"epsilon", static_cast<float>(*epsilon)}});
  node.opset = std::max(node.opset, kLayerNormOpset);
  return true;
}

bool fuse_offset(Editor& editor, Node& node, ValueId normalized, ValueId offset) {
  const Node* norm = editor.producer(normalized, "LayerNormalization");
  if (norm == nullptr || norm->inputs.size() != 2 || norm->outputs.size() != 1 ||
      norm->get_int("axis", -1) != -1 || !editor.is_read_once(normalized) ||
      !runs_along(editor.graph(), offset, norm->inputs[0])) {
    return false;
  }
  editor.become(norm->op, {norm->inputs[0], norm->inputs[1], offset}, norm->attributes);
  node.opset = norm->opset;
  return true;
}

}  // namespace

void fuse_layer_norm(Graph& graph) {
  Editor::run(graph, [](Editor& editor, Node& node) {
    if (!node.is("Mul") && !node.is("Add")) return;
    const auto fuse = node.is("Mul") ? fuse_gain : fuse_offset;
    if (!fuse(editor, node, node.inputs[0], node.inputs[1])) {
      fuse(editor, node, node.inputs[1], node.inputs[0]);
    }
  });
}

}  // namespace foveal
