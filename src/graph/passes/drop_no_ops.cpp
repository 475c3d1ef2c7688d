#include <algorithm>

#include "graph/onnx_io.h"
#include "graph/ops/op_info.h"
#include "graph/passes/canonicalize.h"
#include "graph/propagate.h"

namespace foveal {
namespace {

bool pads_nothing(const Graph& graph, const Node& node) {
  const auto pads = setting_ints(node, operands_of(graph, node), "pads");
  return pads && !pads->empty() && std::ranges::count(*pads, 0) == std::ssize(*pads);
}

bool does_nothing(const Editor& editor, const Node& node) {
  const Graph& graph = editor.graph();
  if (node.is("Dropout")) {
    const bool is_inference = node.input(2) == kNoValue || editor.scalar(node.input(2)) == 0.0;
    return is_inference && (node.outputs.size() == 1 || editor.is_unused(node.outputs[1]));
  }
  if (node.is("Cast")) {
    const std::optional<DType> from = graph[node.inputs[0]].dtype;
    return from && onnx_type(*from) == node.get_int("to");
  }
  if (node.is("Concat") || node.is("Sum")) return node.inputs.size() == 1;
  if (node.is("Pad")) return pads_nothing(graph, node);
  return node.is("Identity");
}

}  // namespace

void drop_no_ops(Graph& graph) {
  Editor::run(graph, [&](Editor& editor, Node& node) {
    if (node.is("CastLike")) {
      const std::optional<DType> to = graph[node.inputs[1]].dtype;
      if (to) editor.become("Cast", {node.inputs[0]}, {{"to", onnx_type(*to)}});
    }
    if (does_nothing(editor, node)) editor.forward({node.inputs[0]});
  });
}

}  // namespace foveal
