#include <algorithm>
#include <utility>

#include "graph/passes/quantization.h"

namespace foveal {
namespace {

/// The float value that DynamicQuantizeLinear turned into a product's operand, if its scale is
/// among `scales`, from which it is then taken.
ValueId take_float_operand(const Editor& editor, const Node& product, std::size_t index,
                           std::vector<ValueId>& scales) {
  const Node* quantize = editor.producer(product.inputs[index], "DynamicQuantizeLinear");
  if (quantize == nullptr || quantize->outputs[0] != product.inputs[index] ||
      quantize->outputs[2] != product.input(index + 2)) {
    return kNoValue;
  }
  const auto scale = std::ranges::find(scales, quantize->outputs[1]);
  if (scale == scales.end()) return kNoValue;
  scales.erase(scale);
  return quantize->inputs[0];
}

/// Matches Mul(Cast(ConvInteger or MatMulInteger), Mul(the operands' scales)).
bool undo(Editor& editor, Node& node, ValueId sums, ValueId scale) {
  const Node* to_float = editor.producer(sums, "Cast");
  const Node* both_scales = editor.producer(scale, "Mul");
  if (to_float == nullptr || both_scales == nullptr ||
      to_float->get_int("to") != onnx_type(DType::f32)) {
    return false;
  }
  const Node* product = editor.producer(to_float->inputs[0]);
  if (product == nullptr || !(product->is("ConvInteger") || product->is("MatMulInteger"))) {
    return false;
  }
  const bool is_conv = product->is("ConvInteger");
  std::vector<ValueId> scales = both_scales->inputs;
  const ValueId input = take_float_operand(editor, *product, 0, scales);
  if (input == kNoValue) return false;

  ValueId weights = take_float_operand(editor, *product, 1, scales);
  if (weights == kNoValue) {
    const Tensor* integers = editor.graph().constant(product->inputs[1]);
    const Tensor* factors = editor.graph().constant(scales[0]);
    if (integers == nullptr || factors == nullptr) return false;
    const std::size_t rank = integers->shape().size();
    const bool scales_weights =
        factors->shape().size() <= 1 && (factors->size() == 1 || (!is_conv && rank > 1));
    const ValueId zero_point = product->input(3);
    weights = centred(editor, product->inputs[1],
                      is_conv ? per_filter(editor, zero_point, rank) : zero_point);
    if (scales_weights) weights = editor.add("Mul", {weights, std::exchange(scales, {})[0]});
  }
  const char* op = is_conv ? "Conv" : "MatMul";
  if (scales.empty()) {
    editor.become(op, {input, weights}, product->attributes);
    node.name = product->name;
  } else {
    editor.become("Mul", {editor.add(op, {input, weights}, product->attributes), scales[0]});
  }
  return true;
}

}  // namespace

void undo_dynamic_quantization(Graph& graph) {
  Editor::run(graph, [](Editor& editor, Node& node) {
    if (node.is("Mul") && !undo(editor, node, node.inputs[0], node.inputs[1])) {
      undo(editor, node, node.inputs[1], node.inputs[0]);
    }
  });
}

}  // namespace foveal
