#include "graph/passes/affine.h"
#include "graph/passes/canonicalize.h"

namespace foveal {

void expand_batch_norm(Graph& graph) {
  Editor::run(graph, [&](Editor& editor, Node& node) {
    const std::optional<Affine> affine = batch_norm_affine(graph, node);
    if (!affine) return;
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): new values move the original.
    const Value input = graph[node.inputs[0]];
    if (!input.dtype || !input.shape || input.shape->size() < 2) return;
    Shape shape(input.shape->size(), 1);
    shape[1] = std::ssize(affine->scale);
    const auto per_channel = [&](const std::vector<double>& values) {
      return editor.constant(convert(make_tensor(values, shape), *input.dtype));
    };
    const ValueId scaled = editor.add("Mul", {node.inputs[0], per_channel(affine->scale)});
    editor.become("Add", {scaled, per_channel(affine->shift)});
  });
}

}  // namespace foveal
