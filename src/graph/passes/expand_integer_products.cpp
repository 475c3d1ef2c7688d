#include "graph/passes/quantization.h"

namespace foveal {

/// A MatMulInteger whose sums are read as integers. Floats could not hold them exactly.
void expand_integer_products(Graph& graph) {
  Editor::run(graph, [](Editor& editor, Node& node) {
    if (!node.is("MatMulInteger")) return;
    const std::optional<ValueId> zero_points = per_row(editor, node.input(2), node.inputs[0]);
    if (!zero_points) return;
    editor.become("MatMul", {centered(editor, node.inputs[0], *zero_points, DType::i32),
                             centered(editor, node.inputs[1], node.input(3), DType::i32)});
  });
}

}  // namespace foveal
