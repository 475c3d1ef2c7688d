#include "core/convert.h"
#include "graph/ops/op_info.h"
#include "graph/passes/quantization.h"

namespace foveal {
namespace {

using Range = std::pair<double, double>;

class StaticQuantization {
 public:
  void visit(Editor& editor, Node& node) {
    if (node.is("QuantizeLinear")) return quantize(editor, node);
    const auto twin = twins_.find(node.input(0));
    if (node.is("DequantizeLinear")) {
      const Graph& graph = editor.graph();
      const auto own = twin != twins_.end() ? quantization_of(graph, node) : nullptr;
      if (own && own->scales == twin->second.grid->scales &&
          own->zero_points == twin->second.grid->zero_points &&
          graph[node.inputs[1]].dtype == twin->second.dtype && !node.has("output_dtype")) {
        editor.forward({twin->second.floats});
      }
      return;
    }
    const bool is_nearest =
        node.is("Resize") && node.get_string("mode", "nearest") == "nearest" &&
        node.get_string("coordinate_transformation_mode", "") != "tf_crop_and_resize";
    const OpKind kind = op_info(node).kind;
    const bool picks =
        is_nearest || kind == OpKind::reshape || kind == OpKind::view || kind == OpKind::selection;
    if (!picks || node.outputs.size() != 1) return;
    ValueId from = node.inputs[0];
    ValueId to = node.outputs[0];
    if (twin != twins_.end()) {
      Twin moved = twin->second;
      std::vector<ValueId> inputs = node.inputs;
      from = inputs[0] = moved.floats;
      to = moved.floats = editor.add(node.op, inputs, node.attributes);
      editor.graph()[to].quantization = editor.graph()[from].quantization;
      twins_[node.outputs[0]] = moved;
    }
    if (ranges_.contains(from)) ranges_[to] = ranges_[from];
  }

 private:
  /// The float value that takes the place of a tensor of integers.
  struct Twin {
    ValueId floats = kNoValue;
    DType dtype = DType::f32;
    std::shared_ptr<const Quantization> grid;
  };

  /// Quantizers delete a ReLU or Clip whose work the saturation does, so the clamp has to stay.
  void quantize(Editor& editor, const Node& node) {
    const Graph& graph = editor.graph();
    const auto grid = quantization_of(graph, node);
    if (!grid || grid->scales.size() != 1 || !(grid->scales[0] > 0)) return;
    const DType integers = grid->dtype;
    if (is_float(integers) || size_of(integers) > 2) return;
    const DType dtype = graph[node.inputs[1]].dtype.value_or(DType::f32);
    ValueId floats = node.inputs[0];
    if (graph[floats].dtype.value_or(dtype) != dtype) return;

    const double levels = size_of(integers) == 1 ? 256 : 65536;
    const double least = integers == DType::i8 || integers == DType::i16 ? -levels / 2 : 0;
    const double low = (least - grid->zero_points[0]) * grid->scales[0];
    const double high = (least + levels - 1 - grid->zero_points[0]) * grid->scales[0];
    const auto known = ranges_.find(floats);
    if (known == ranges_.end() || known->second.first < low || known->second.second > high) {
      floats =
          editor.opset() < 11
              ? editor.add("Clip", {floats},
                           {{"min", static_cast<float>(low)}, {"max", static_cast<float>(high)}})
              : editor.add("Clip", {floats, editor.number(low, dtype), editor.number(high, dtype)});
      ranges_[floats] = {low, high};
    }
    if (!graph[floats].quantization) editor.graph()[floats].quantization = grid;
    twins_[node.outputs[0]] = {floats, dtype, grid};
  }

  std::unordered_map<ValueId, Twin> twins_;
  std::unordered_map<ValueId, Range> ranges_;
};

}  // namespace

void undo_static_quantization(Graph& graph) {
  StaticQuantization pass;
  Editor::run(graph, [&](Editor& editor, Node& node) { pass.visit(editor, node); });
}

}  // namespace foveal
