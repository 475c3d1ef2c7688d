#include <algorithm>

#include "core/shape.h"
#include "graph/passes/canonicalize.h"
#include "graph/propagate.h"

namespace foveal {
namespace {

/// How many of `parts`, from the first, are all the outputs of one Split along `axis`.
std::size_t whole_split(const Node& split, std::span<const ValueId> parts, int axis,
                        std::size_t rank) {
  const std::size_t count = split.outputs.size();
  const bool is_whole = count <= parts.size() &&
                        std::ranges::equal(parts.first(count), split.outputs) &&
                        normalize_axis(split.get_int("axis", 0), rank) == axis;
  return is_whole ? count : 0;
}

/// How many of `parts`, from the first, are adjacent Slices that cover `source` along `axis`.
std::size_t whole_slices(const Editor& editor, ValueId source, std::span<const ValueId> parts,
                         int axis) {
  std::optional<Shape> shape = editor.graph()[source].shape;
  if (!shape || (*shape)[axis] <= 0) return 0;
  // Only a slice that takes all of an axis of any size takes all of one this long.
  std::ranges::replace(*shape, -1, INT32_MAX);
  std::int64_t covered = 0;
  for (std::size_t count = 0; count < parts.size(); ++count) {
    const Node* slice = editor.producer(parts[count], "Slice");
    if (slice == nullptr || slice->inputs[0] != source) return 0;
    const std::vector<SliceAxis> axes =
        slice_axes(*slice, operands_of(editor.graph(), *slice), *shape);
    for (int i = 0; i < std::ssize(axes); ++i) {
      const bool fits =
          i == axis ? axes[i].start == covered && axes[i].count > 0 : axes[i].count == (*shape)[i];
      if (!fits || axes[i].step != 1) return 0;
    }
    covered += axes[axis].count;
    if (covered == (*shape)[axis]) return count + 1;
  }
  return 0;
}

}  // namespace

void rejoin_splits(Graph& graph) {
  Editor::run(graph, [&](Editor& editor, Node& node) {
    if (!node.is("Concat")) return;
    const std::optional<Shape>& shape = graph[node.outputs[0]].shape;
    if (!shape) return;
    const int axis = normalize_axis(node.get_int("axis"), shape->size());
    std::vector<ValueId> inputs;
    for (std::span<const ValueId> rest = node.inputs; !rest.empty();) {
      const Node* cut = editor.producer(rest[0]);
      std::size_t count = 0;
      if (cut != nullptr && cut->is("Split")) count = whole_split(*cut, rest, axis, shape->size());
      if (cut != nullptr && cut->is("Slice"))
        count = whole_slices(editor, cut->inputs[0], rest, axis);
      inputs.push_back(count > 0 ? cut->inputs[0] : rest[0]);
      rest = rest.subspan(std::max<std::size_t>(count, 1));
    }
    node.inputs = inputs;
    if (inputs.size() == 1) editor.forward(inputs);
  });
}

}  // namespace foveal
