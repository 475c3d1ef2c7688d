#include <array>
#include <cmath>

#include "backends/cpu/rewrites.h"
#include "graph/passes/quantization.h"
#include "graph/passes/typed_pass.h"

namespace foveal::cpu {
namespace {

bool has_fused_multiply_add() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") != 0 && __builtin_cpu_supports("fma") != 0;
#else
  return true;
#endif
}

struct Quantized {
  ValueId integers;
  float scale;
  float zero_point;
};

/// From the scale and the zero point that follow input `first`, if each is one constant.
std::optional<Quantized> quantized_at(const Editor& editor, const Node* node, std::size_t first) {
  if (node == nullptr || node->input(first) == kNoValue) return std::nullopt;
  const auto scale = editor.scalar(node->input(first + 1));
  const auto zero_point =
      node->input(first + 2) == kNoValue ? 0.0 : editor.scalar(node->input(first + 2));
  if (!scale || !zero_point) return std::nullopt;
  return Quantized{node->inputs[first], static_cast<float>(*scale),
                   static_cast<float>(*zero_point)};
}

/// QLinearAdd's two multiply-adds. In float64 the product is exact, so each is rounded once.
void become_sum(Editor& editor, const std::array<std::optional<Quantized>, 3>& parts,
                std::optional<DType> dtype) {
  const auto& [a, b, result] = parts;
  if (!a || !b || !result || !(dtype == DType::u8 || dtype == DType::i8)) return;
  const float ratio_a = a->scale / result->scale;
  const float ratio_b = b->scale / result->scale;
  const auto multiply_add = [&](ValueId integers, double ratio, ValueId addend) {
    const ValueId product =
        editor.add("Mul", {cast(editor, integers, DType::f64), editor.number(ratio, DType::f64)});
    return cast(editor, editor.add("Add", {product, cast(editor, addend, DType::f64)}), DType::f32);
  };
  const ValueId offset =
      editor.number(result->zero_point - std::fma(ratio_a, a->zero_point, ratio_b * b->zero_point));
  const ValueId sum =
      multiply_add(a->integers, ratio_a, multiply_add(b->integers, ratio_b, offset));
  editor.become("QuantizeLinear", {sum, editor.number(1), editor.number(0, *dtype)});
}

void rewrite_sum(Editor& editor, Node& node, Operands inputs) {
  if (node.op == "QLinearAdd") {
    if (operand(inputs, 0) == nullptr || editor.opset() < 10) return;
    // The result's scale and zero point are inputs 6 and 7.
    const Node result{.inputs = {node.inputs[0], node.input(6), node.input(7)}};
    return become_sum(editor,
                      {quantized_at(editor, &node, 0), quantized_at(editor, &node, 3),
                       quantized_at(editor, &result, 0)},
                      inputs[0]->dtype);
  }
  // What ONNX Runtime would fuse into a QLinearAdd.
  const Node* add = editor.producer(node.inputs[0], "Add");
  if (add == nullptr || node.has("output_dtype") || !editor.is_read_once(node.inputs[0])) return;
  const auto term = [&](std::size_t index) {
    return quantized_at(editor, editor.producer(add->inputs[index], "DequantizeLinear"), 0);
  };
  become_sum(editor, {term(0), term(1), quantized_at(editor, &node, 0)},
             operand(inputs, 2) != nullptr ? inputs[2]->dtype : DType::u8);
}

}  // namespace

void emulate_fused_sums(Graph& graph) {
  if (has_fused_multiply_add()) return;
  TypedPass{[](const Node& node) { return node.is("QuantizeLinear") || node.op == "QLinearAdd"; },
            rewrite_sum}
      .run(graph);
}

}  // namespace foveal::cpu
