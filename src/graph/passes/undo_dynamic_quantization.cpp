#include <algorithm>
#include <utility>

#include "graph/passes/quantization.h"
#include "graph/pattern.h"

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

bool casts_to_float(const Editor& /*editor*/, const Node& node) {
  return node.get_int("to") == onnx_type(DType::f32);
}

/// `node` multiplies the sums of `product` by both of the `scales` of its operands.
bool undo(Editor& editor, Node& node, const Node* product, std::vector<ValueId> scales) {
  const bool is_conv = product->is("ConvInteger");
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
    const ValueId scale = scales_weights ? std::exchange(scales, {})[0] : kNoValue;
    weights = dequantized_weights(editor, product->inputs[1], scale, product->input(3),
                                  is_conv ? rank : 0);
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
  const Pattern sums = Pattern::either(Pattern("ConvInteger", {}), Pattern("MatMulInteger", {}));
  const Pattern scale("Mul", {});
  const Pattern scaled("Mul", {Pattern("Cast", {sums}, casts_to_float), scale});
  Editor::run(graph, [&](Editor& editor, Node& node) {
    for (const Match& match : scaled.matches(editor, node)) {
      if (undo(editor, node, editor.producer(match[sums]), editor.producer(match[scale])->inputs))
        return;
    }
  });
}

}  // namespace foveal
