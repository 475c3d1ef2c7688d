#include "core/convert.h"
#include "core/error.h"
#include "graph/passes/quantization.h"

namespace foveal {
namespace {

/// Rewrites one quantized operator as DequantizeLinear, the float operator and QuantizeLinear. A
/// quantized operand is three inputs in a row: integers, scale and zero point.
class Expansion {
 public:
  Expansion(Editor& editor, const Node& node) : editor_(editor), node_(node) {}

  void run() {
    if (node_.is("QLinearConv")) return conv();
    if (node_.is("QLinearMatMul")) return product();
    if (node_.domain == "com.microsoft" && editor_.opset() >= 10) runtime_op();
  }

 private:
  /// No schema has checked the inputs of ONNX Runtime's operators.
  ValueId required(std::size_t index) const {
    if (node_.input(index) == kNoValue) fail("{}: input {} is missing", node_.label(), index);
    return node_.inputs[index];
  }

  /// In fp32, whatever the model stores it in.
  ValueId scale(std::size_t index) {
    const ValueId given = required(index);
    const Value value = editor_.graph()[given];
    if (value.dtype.value_or(DType::f32) == DType::f32) return given;
    if (value.constant) return editor_.constant(convert(*value.constant, DType::f32));
    const ValueId wide = cast(editor_, given, DType::f32);
    editor_.graph()[wide].shape = value.shape;
    return wide;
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

  void product() {
    const std::optional<ValueId> left = rows();
    if (left) finish(editor_.add("MatMul", {*left, weights(3, 0)}), 6);
  }

  /// A product's left operand, which may have a scale for each row.
  std::optional<ValueId> rows() {
    if (editor_.scalar(required(1))) return activation(0);
    const std::optional<ValueId> scales = per_row(editor_, scale(1), required(0));
    const std::optional<ValueId> zero_points = per_row(editor_, node_.input(2), required(0));
    if (!scales || !zero_points) return std::nullopt;
    return editor_.add("Mul", {centered(editor_, required(0), *zero_points), *scales});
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
    std::vector inputs{required(first), scale(first + 1), node_.input(first + 2)};
    std::erase(inputs, kNoValue);
    return editor_.add("DequantizeLinear", inputs);
  }

  /// With a `rank`, scales run along the first axis, and otherwise along the last.
  ValueId weights(std::size_t first, std::size_t rank) {
    const ValueId integers = required(first);
    if (editor_.producer(integers) != nullptr && editor_.scalar(required(first + 1))) {
      return activation(first);
    }
    return dequantized_weights(editor_, integers, scale(first + 1), node_.input(first + 2), rank);
  }

  ValueId bias(std::size_t index) {
    const ValueId both = editor_.add("Mul", {scale(1), scale(4)});
    return editor_.add("Mul", {centered(editor_, node_.input(index), kNoValue), both});
  }

  void finish(ValueId result, std::size_t scale_index) {
    ValueId zero_point = node_.input(scale_index + 1);
    if (zero_point == kNoValue) {
      zero_point = editor_.number(0, editor_.graph()[required(0)].dtype.value_or(DType::u8));
    }
    editor_.graph()[node_.outputs[0]].dtype = editor_.graph()[zero_point].dtype;
    editor_.become("QuantizeLinear", {result, scale(scale_index), zero_point});
  }

  Editor& editor_;
  const Node& node_;
};

}  // namespace

void expand_quantized_ops(Graph& graph) {
  Editor::run(graph, [](Editor& editor, Node& node) { Expansion(editor, node).run(); });
}

}  // namespace foveal
