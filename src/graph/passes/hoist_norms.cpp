// A norm's kernel can do the Gather or the elementwise work before it only if no Reshape lies
// between them, so the norm moves in front of the Reshapes.

#include <algorithm>

#include "core/shape.h"
#include "graph/pass.h"
#include "graph/passes/epilogues.h"
#include "graph/passes/sized.h"
#include "graph/passes/view_chain.h"

namespace foveal {
namespace {

void hoist_norm(Editor& editor, Node& norm) {
  if (!is_norm(norm) || !is_sized(editor, norm.inputs[0])) return;
  ValueId x = norm.inputs[0];
  const Node* maker = editor.producer(x);
  for (; maker != nullptr && only_reshapes(editor, *maker); maker = editor.producer(x))
    x = maker->inputs[0];
  if (x == norm.inputs[0] || maker == nullptr ||
      !(maker->is("Gather") || (is_plain_elementwise(*maker) && !ends_epilogue(editor, x)))) {
    return;
  }

  const Shape shape = sizes_of(editor, norm.inputs[0]);
  const Shape old_row(shape.begin() + normalize_axis(norm.get_int("axis", -1), shape.size()),
                      shape.end());
  const auto spans_row = [&](ValueId id) {
    return id == kNoValue ||
           (editor.graph().constant(id) != nullptr && sizes_of(editor, id) == old_row);
  };
  if (!spans_row(norm.input(1)) || !spans_row(norm.input(2))) return;
  const Shape from = sizes_of(editor, x);
  for (std::int64_t axes = 1; axes <= std::min<std::int64_t>(2, std::ssize(from)); ++axes) {
    const Shape row(from.end() - axes, from.end());
    if (element_count(row) != element_count(old_row)) continue;
    Node early = norm;
    early.inputs[0] = x;
    for (ValueId& id : std::span(early.inputs).subspan(1)) {
      if (id != kNoValue) id = add_reshape(editor, id, row);
    }
    early.attributes["axis"] = -axes;
    return replace_with(editor, add_reshape(editor, editor.add_early(std::move(early)), shape));
  }
}

void hoist_norms(Graph& graph) { Editor::run(graph, hoist_norm); }

const RegisterPass kHoistNorms({"hoist_norms", PassStage::gpu_sized, hoist_norms,
                                "fuse-around-norms"});

}  // namespace
}  // namespace foveal
