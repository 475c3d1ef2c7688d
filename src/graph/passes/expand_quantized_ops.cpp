#include "core/convert.h"
#include "core/error.h"
#include "graph/passes/quantization.h"

namespace foveal {
namespace {

/// Rewrites one quantised operator as DequantizeLinear, the float operator and QuantizeLinear. A
/// quantised operand is three inputs in a row: integers, scale and zero point.
class Expansion {
 public:
  Expansion(Editor& editor, const Node& node) : editor_(editor), node_(node) {}

  void run() {
    if (node_.is("QLinearConv")) return conv();
    if (node_.is("QLinearMatMul") && editor_.graph()[node_.inputs[1]].dtype == DType::f32) {
      return finish(editor_.add("MatMul", {activation(0), weights(3, 0)}), 6);
    }
    if (node_.domain == "com.microsoft" && editor_.opset() >= 10) runtime_op();
  }

 private:
  /// No schema has checked the inputs of ONNX Runtime's operators.
  ValueId required(std::size_t index) const {
    if (node_.input(index) == kNoValue) fail("{}: input {} is missing", node_.label(), index);
    return node_.inputs[index];
  }

  void runtime_op() {
    const std::string& op = node_.op;
    if (op == "QGemm") return gemm();
    if (!op.starts_with("QLinear") || node_.get_int("channels_last", 0) != 0) return;
    const std::string plain = op.substr(std::string_view("QLinear").size());
    Attributes attributes = node_.attributes;
    attributes.erase("channels_last");
    if (plain == "Add" || plain == "Mul") {
      finish(editor_.add(plain, {activation(0), activation(3)}), 6);
    } else if (plain == "Sigmoid" || plain == "LeakyRelu" || plain.ends_with("AveragePool")) {
      finish(editor_.add(plain, {activation(0)}, attributes), 3);
    } else if (plain == "Softmax" && (node_.get_int("opset") < 13) == (editor_.opset() < 13)) {
      finish(editor_.add(plain, {activation(0)}, {{"axis", node_.get_int("axis", -1)}}), 3);
    } else if (plain == "Concat") {
      std::vector<ValueId> parts;
      for (std::size_t i = 2; i < node_.inputs.size(); i += 3) parts.push_back(activation(i));
      finish(editor_.add(plain, parts, attributes), 0);
    }
  }

  void conv() {
    const std::optional<Shape> filter = editor_.graph()[node_.inputs[3]].shape;
    if (!filter || filter->empty()) return;
    std::vector inputs{activation(0), weights(3, filter->size())};
    if (node_.input(8) != kNoValue) inputs.push_back(bias(8));
    finish(editor_.add("Conv", inputs, node_.attributes), 6);
  }

  void gemm() {
    std::vector inputs{activation(0), weights(3, node_.get_int("transB", 0) != 0 ? 2 : 0)};
    inputs.push_back(node_.input(6) != kNoValue ? bias(6)
                                                : editor_.constant(zeros(DType::f32, {1})));
    Attributes attributes = node_.attributes;
    attributes["beta"] = node_.get_float("alpha", 1.0F);
    if (node_.input(7) == kNoValue) return editor_.become("Gemm", inputs, attributes);
    finish(editor_.add("Gemm", inputs, attributes), 7);
  }

  ValueId activation(std::size_t first) {
    std::vector inputs{required(first), required(first + 1), node_.input(first + 2)};
    std::erase(inputs, kNoValue);
    return editor_.add("DequantizeLinear", inputs);
  }

  /// With a `rank`, scales run along the first axis, and otherwise along the last.
  ValueId weights(std::size_t first, std::size_t rank) {
    const ValueId integers = required(first);
    if (editor_.producer(integers) != nullptr && editor_.scalar(required(first + 1))) {
      return activation(first);
    }
    const auto shaped = [&](std::size_t index) {
      return rank == 0 ? node_.input(index) : per_filter(editor_, node_.input(index), rank);
    };
    return editor_.add("Mul", {centred(editor_, integers, shaped(first + 2)), shaped(first + 1)});
  }

  ValueId bias(std::size_t index) {
    const ValueId scale = editor_.add("Mul", {node_.input(1), node_.input(4)});
    return editor_.add("Mul", {centred(editor_, node_.input(index), kNoValue), scale});
  }

  void finish(ValueId result, std::size_t scale) {
    ValueId zero_point = node_.input(scale + 1);
    if (zero_point == kNoValue) {
      const DType dtype = editor_.graph()[required(0)].dtype.value_or(DType::u8);
      zero_point = editor_.constant(zeros(dtype, {}));
    }
    editor_.graph()[node_.outputs[0]].dtype = editor_.graph()[zero_point].dtype;
    editor_.become("QuantizeLinear", {result, required(scale), zero_point});
  }

  Editor& editor_;
  const Node& node_;
};

}  // namespace

void expand_quantized_ops(Graph& graph) {
  Editor::run(graph, [](Editor& editor, Node& node) { Expansion(editor, node).run(); });
}

}  // namespace foveal
