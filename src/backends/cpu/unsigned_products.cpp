#include <algorithm>
#include <map>

#include "backends/cpu/rewrites.h"
#include "core/convert.h"
#include "graph/passes/quantization.h"
#include "graph/passes/typed_pass.h"

namespace foveal::cpu {
namespace {

constexpr std::uint8_t kOffset = 128;

/// The positions of two of a node's inputs.
struct Factor {
  std::size_t integers;
  std::size_t zero_point;
};

struct Product {
  std::vector<Factor> factors;
  /// Of a result that has its first factor's type.
  std::optional<std::size_t> result_zero_point;
};

/// ONNX's operators and com.microsoft's.
const std::map<std::string_view, Product>& products() {
  static const std::map<std::string_view, Product> table{
      {"ConvInteger", {.factors = {{0, 2}, {1, 3}}}},
      {"MatMulInteger", {.factors = {{0, 2}, {1, 3}}}},
      {"QLinearConv", {.factors = {{0, 2}, {3, 5}}, .result_zero_point = 7}},
      {"QLinearMatMul", {.factors = {{0, 2}, {3, 5}}, .result_zero_point = 7}},
      {"QGemm", {.factors = {{0, 2}, {3, 5}}, .result_zero_point = 8}},
      {"MatMulIntegerToFloat", {.factors = {{0, 4}, {1, 5}}}},
      {"DynamicQuantizeMatMul", {.factors = {Factor{1, 3}}}},
      {"DynamicQuantizeLSTM", {.factors = {{1, 9}, {2, 11}}}},
      {"QAttention", {.factors = {{0, 6}, {1, 7}}}}};
  return table;
}

bool holds_int8(Operands inputs, std::size_t index) {
  return operand(inputs, index) != nullptr && inputs[index]->dtype == DType::i8;
}

bool is_signed(Operands inputs, Factor factor) {
  return operand(inputs, factor.integers) != nullptr &&
         (holds_int8(inputs, factor.integers) || holds_int8(inputs, factor.zero_point));
}

ValueId moved(Editor& editor, ValueId id, std::int32_t offset, DType dtype) {
  const ValueId amount = editor.number(offset, DType::i32);
  return cast(editor, editor.add("Add", {cast(editor, id, DType::i32), amount}), dtype);
}

Tensor shifted(const Tensor& source) {
  Tensor result(DType::u8, source.shape());
  std::ranges::transform(
      source.values<const std::int8_t>(), result.values<std::uint8_t>().begin(),
      [](std::int8_t value) { return static_cast<std::uint8_t>(value + kOffset); });
  return result;
}

ValueId unsigned_zero_point(Editor& editor, ValueId id, ValueId scale = kNoValue);

ValueId make_twin(Editor& editor, ValueId id) {
  if (const Tensor* constant = editor.graph().constant(id))
    return editor.constant(shifted(*constant));
  const Node* source = editor.producer(id);
  if (source == nullptr || source->op != "QuantizeLinear")
    return moved(editor, id, kOffset, DType::u8);
  // It quantizes to uint8 just as well, and then still fuses with what comes before it.
  Node twin = *source;
  twin.inputs.resize(3, kNoValue);
  twin.inputs[2] = unsigned_zero_point(editor, twin.inputs[2], twin.inputs[1]);
  twin.attributes.erase("output_dtype");
  return editor.add_copy(std::move(twin))[0];
}

/// One for all readers, since a layer that feeds two QuantizeLinear nodes fuses with neither.
ValueId unsigned_twin(Editor& editor, ValueId id) {
  return editor.once(id, [&] { return make_twin(editor, id); });
}

/// One that is left out is 0, once for each of `scale`'s elements if that is given.
ValueId unsigned_zero_point(Editor& editor, ValueId id, ValueId scale) {
  if (id != kNoValue) return unsigned_twin(editor, id);
  const Tensor* scales = editor.graph().constant(scale);
  if (scale != kNoValue && scales == nullptr) {
    return editor.add("ConstantOfShape", {editor.add("Shape", {scale})},
                      {{"value", make_tensor(std::vector{kOffset})}});
  }
  return editor.constant(shifted(zeros(DType::i8, scales == nullptr ? Shape{} : scales->shape())));
}

void rewrite_product(Editor& editor, Node& node, Operands inputs) {
  const auto& [factors, result] = products().at(node.op);
  for (const Factor factor : factors) {
    if (!is_signed(inputs, factor)) continue;
    node.inputs.resize(std::max(node.inputs.size(), factor.zero_point + 1), kNoValue);
    node.inputs[factor.integers] = unsigned_twin(editor, node.inputs[factor.integers]);
    node.inputs[factor.zero_point] = unsigned_zero_point(editor, node.inputs[factor.zero_point]);
  }
  if (node.is("ConvInteger") && node.input(3) != kNoValue && node.inputs[2] == kNoValue) {
    node.inputs[2] = editor.number(0, DType::u8);  // ONNX Runtime 1.20 crashes on the gap.
  }
  if (!result || !holds_int8(inputs, *result)) return;
  node.inputs[*result] = unsigned_twin(editor, node.inputs[*result]);
  editor.forward({moved(editor, editor.add_copy(node)[0], -kOffset, DType::i8)});
}

}  // namespace

void make_products_unsigned(Graph& graph) {
  TypedPass{[](const Node& node) { return products().contains(node.op); }, rewrite_product}.run(
      graph);
  // This attribute lets a processor that has the kernel round the activations to int8.
  TypedPass{[](const Node& node) { return node.op == "MatMulNBits"; },
            [](Editor&, Node& node, Operands) { node.attributes.erase("accuracy_level"); }}
      .run(graph);
}

void make_dequantized_unsigned(Graph& graph) {
  const auto rewrite = [](Editor& editor, Node& node, Operands inputs) {
    if (!is_signed(inputs, {0, 2})) return;
    node.inputs.resize(3, kNoValue);
    node.inputs[0] = unsigned_twin(editor, node.inputs[0]);
    node.inputs[2] = unsigned_zero_point(editor, node.inputs[2], node.inputs[1]);
  };
  TypedPass{[](const Node& node) { return node.op == "DequantizeLinear"; }, rewrite}.run(graph);
}

}  // namespace foveal::cpu
