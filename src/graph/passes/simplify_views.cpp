// Copies that a view can replace, once the sizes are known.

#include <algorithm>

#include "core/shape.h"
#include "graph/interpolation.h"
#include "graph/pass.h"
#include "graph/passes/canonicalize.h"
#include "graph/passes/sized.h"
#include "graph/passes/view_chain.h"

namespace foveal {
namespace {

constexpr int kExpandOpset = 8;

/// A chain's last copy sets its result's layout. That must stay one whose innermost axis is the
/// source's, unless the short form copies nothing.
bool keeps_layout(const ViewChain& chain) {
  if (chain.keeps_order() || chain.factors.back().stride == 1) return true;
  const auto axes = chain.factors_by_axis();
  return axes && std::ranges::all_of(*axes, [](const auto& factors) { return factors.size() < 2; });
}

/// Some Reshape before the chain's last node merges axes.
bool merges_on_the_way(const Editor& editor, const ViewChain& chain) {
  return std::any_of(chain.nodes.begin(), chain.nodes.end() - 1, [&](const Node& node) {
    const auto axes = ViewChain::ending_in(editor, node).factors_by_axis();
    return !axes || std::ranges::any_of(*axes, [](const auto& each) { return each.size() > 1; });
  });
}

/// A Reshape that merges axes which lie apart in memory has to copy them. Exporters often merge
/// axes only to cut them apart again, as in [batch * heads, length, size].
void shorten_chain(Editor& editor, const Node& last) {
  const ViewChain chain = ViewChain::ending_in(editor, last);
  const bool does_nothing = chain.keeps_order() && chain.from == chain.to;
  if (does_nothing || (merges_on_the_way(editor, chain) && keeps_layout(chain))) {
    replace_with(editor, chain.apply(editor, chain.source));
  }
}

/// A Tile that repeats only axes of size 1 is an Expand.
void tile_by_strides(Editor& editor, Node& tile) {
  const Shape from = sizes_of(editor, tile.inputs[0]);
  const Shape to = sizes_of(editor, tile.outputs[0]);
  if (std::ranges::equal(from, to,
                         [](std::int64_t a, std::int64_t b) { return a == 1 || a == b; })) {
    editor.use_opset(std::max(tile.opset, kExpandOpset));
    editor.become("Expand", {tile.inputs[0], editor.ints(to)});
  }
}

/// One entry of a stack is the value that was put there. Decoders stack every layer's answer and
/// take the last, so the others need not be computed.
void pick_from_stack(Editor& editor, const Node& gather) {
  const Node* stack = editor.producer(gather.inputs[0], "Concat");
  const std::optional<double> index = editor.scalar(gather.inputs[1]);
  if (stack == nullptr || !index) return;
  const Shape shape = sizes_of(editor, gather.inputs[0]);
  const int axis = normalize_axis(gather.get_int("axis", 0), shape.size());
  if (normalize_axis(stack->get_int("axis"), shape.size()) != axis) return;
  auto position = static_cast<std::int64_t>(*index);
  if (position < 0) position += shape[axis];
  for (const ValueId part : stack->inputs) {
    if (!is_sized(editor, part)) return;
    const std::int64_t size = sizes_of(editor, part)[axis];
    if (position == 0 && size == 1) {
      return replace_with(editor, add_reshape(editor, part, sizes_of(editor, gather.outputs[0])));
    }
    position -= size;
  }
}

/// Segmentation heads resize every level to the first one's size, even the first.
void drop_idle_resize(Editor& editor, const Node& resize) {
  const Tensor* scales = editor.graph().constant(resize.input(2));
  const bool is_by_sizes =
      resize.input(2) == kNoValue || (scales != nullptr && scales->size() == 0);
  if (is_by_sizes && editor.graph().constant(resize.input(3)) != nullptr &&
      sizes_of(editor, resize.inputs[0]) == sizes_of(editor, resize.outputs[0]) &&
      resize.get_string("keep_aspect_ratio_policy", "stretch") == "stretch" &&
      !interpolation::transform_of(resize).starts_with("tf_")) {
    replace_with(editor, resize.inputs[0]);
  }
}

void simplify_views(Graph& graph) {
  drop_no_ops(graph);  // Padding that the sizes have made empty.
  Editor::run(graph, [](Editor& editor, Node& node) {
    if (!is_sized(editor, node.input(0)) || !is_sized(editor, node.outputs[0])) return;
    if (node.is("Resize")) return drop_idle_resize(editor, node);
    if (node.is("Tile")) return tile_by_strides(editor, node);
    if (node.is("Gather")) return pick_from_stack(editor, node);
    if (ends_view_chain(editor, node)) shorten_chain(editor, node);
  });
}

const RegisterPass kSimplifyViews({"simplify_views", PassStage::gpu_sized, simplify_views,
                                   "simplify-views"});

}  // namespace
}  // namespace foveal
