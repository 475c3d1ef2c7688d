// Finds deformable attention: a GridSample for each level, whose results are joined, weighted and
// summed. Libraries spell the views around those in many ways, so they are compared by their
// effect.

#include <algorithm>

#include "backends/cuda/lowering.h"
#include "core/convert.h"
#include "core/shape.h"
#include "graph/pass.h"
#include "graph/passes/sized.h"
#include "graph/passes/view_chain.h"
#include "graph/propagate.h"

namespace foveal::cuda {
namespace {

using Factors = ViewChain::Factors;

/// The kernel unrolls its loops over both.
constexpr std::int64_t kMostPoints = 64;
constexpr std::size_t kMostLevels = 8;

/// Elements of `root`, in the order in which some view of it holds them.
struct Strided {
  ValueId root;
  std::int64_t offset;
  Factors factors;

  /// With as few factors as can be, so that equal orders have equal factors.
  Strided(ValueId of, std::int64_t from, const Factors& all) : root(of), offset(from) {
    for (const ViewChain::Factor& factor : all) {
      if (factor.size == 1) continue;
      if (!factors.empty() && factors.back().stride == factor.size * factor.stride) {
        factors.back() = {factors.back().size * factor.size, factor.stride};
      } else {
        factors.push_back(factor);
      }
    }
  }

  bool operator==(const Strided& other) const = default;
};

/// Follows the views that make `id` back, but not to a value of more than `most` elements.
Strided trace_views(const Editor& editor, ValueId id, std::int64_t most) {
  Strided whole(id, 0, {{element_count(sizes_of(editor, id)), 1}});
  const Node* node = editor.producer(id);
  if (node == nullptr || !is_sized(editor, node->input(0))) return whole;
  const Shape shape = sizes_of(editor, node->inputs[0]);
  const std::vector<SliceAxis> cuts = cuts_of(editor, *node, id);
  if (element_count(shape) > most || (cuts.empty() && !only_rearranges(editor, *node)))
    return whole;
  Strided from = trace_views(editor, node->inputs[0], most);
  if (only_reshapes(editor, *node)) return from;
  auto axes = ViewChain{.to = shape, .factors = from.factors}.factors_by_axis();
  if (!axes) return whole;
  if (cuts.empty()) axes = permuted(*axes, perm_of(editor, *node));
  Factors factors;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Factors& own = (*axes)[axis];
    if (!cuts.empty() && (cuts[axis].count != shape[axis] || cuts[axis].step != 1)) {
      if (own.size() != 1) return whole;
      from.offset += cuts[axis].start * own[0].stride;
      own[0] = {cuts[axis].count, own[0].stride * cuts[axis].step};
    }
    factors.insert(factors.end(), own.begin(), own.end());
  }
  return {from.root, from.offset, factors};
}

/// One of the fused operator's inputs, [batch, rows, heads, columns], as the pieces in which the
/// graph holds it: each is [batch * heads, ...], and they share out either the rows or the columns.
struct SplitOperand {
  std::vector<ValueId> pieces;
  /// Of each piece, along the axis that they share out.
  Shape lengths;
  /// The size of the other axis, which in a piece comes before that one.
  std::int64_t common;
  bool shares_rows;

  std::int64_t length() const {
    std::int64_t total = 0;
    for (const std::int64_t each : lengths) total += each;
    return total;
  }

  Shape shape(std::int64_t batch, std::int64_t heads) const {
    return {batch, shares_rows ? length() : common, heads, shares_rows ? common : length()};
  }

  /// The value that the pieces were cut from, if its elements are in the operator's order.
  ValueId source(const Editor& editor, std::int64_t batch, std::int64_t heads) const {
    const Shape whole = shape(batch, heads);
    const Shape strides = row_major_strides(whole);
    const std::int64_t along = strides[shares_rows ? 1 : 3];
    const std::int64_t across = strides[shares_rows ? 3 : 1];
    const ValueId root = trace_views(editor, pieces[0], element_count(whole)).root;
    std::int64_t start = 0;
    for (std::size_t index = 0; index < pieces.size(); start += lengths[index++]) {
      const Strided expected(
          root, start * along,
          {{batch, strides[0]}, {heads, strides[2]}, {common, across}, {lengths[index], along}});
      if (trace_views(editor, pieces[index], element_count(whole)) != expected) return kNoValue;
    }
    return root;
  }

  /// That value, or else the pieces joined.
  ValueId whole(Editor& editor, std::int64_t batch, std::int64_t heads) const {
    if (const ValueId found = source(editor, batch, heads); found != kNoValue) return found;
    std::vector<ValueId> parts;
    parts.reserve(pieces.size());
    for (std::size_t index = 0; index < pieces.size(); ++index)
      parts.push_back(add_reshape(editor, pieces[index], {batch, heads, common, lengths[index]}));
    return add_transpose(editor, add_or_fold(editor, "Concat", parts, {{"axis", std::int64_t{3}}}),
                         shares_rows ? Shape{0, 3, 1, 2} : Shape{0, 2, 1, 3});
  }
};

/// The node that makes `id` for one reader, behind any Reshapes.
const Node* maker_behind_reshapes(const Editor& editor, ValueId id) {
  const Node* node =
      editor.is_read_once(id) && is_sized(editor, id) ? editor.producer(id) : nullptr;
  return node != nullptr && only_reshapes(editor, *node)
             ? maker_behind_reshapes(editor, node->inputs[0])
             : node;
}

bool samples_bilinearly(const Editor& editor, const Node* node, const Shape& leading) {
  if (node == nullptr || !node->is("GridSample") || !has_lowering(*node)) return false;
  const auto is_single = [&](ValueId id) {
    const DType dtype = editor.graph()[id].dtype.value_or(DType::f64);
    return is_sized(editor, id) && sizes_of(editor, id).size() == 4 && is_float(dtype) &&
           dtype != DType::f64;
  };
  if (!std::ranges::all_of(node->inputs, is_single)) return false;
  const Shape map = sizes_of(editor, node->inputs[0]);
  const Shape grid = sizes_of(editor, node->inputs[1]);
  return node->get_string("mode", "linear").ends_with("linear") &&
         node->get_string("padding_mode", "zeros") == "zeros" &&
         node->get_int("align_corners", 0) == 0 && grid[0] == map[0] && grid[3] == 2 &&
         Shape{map[0], map[1], grid[1]} == leading;
}

/// The GridSamples whose points, one level after another, are the last axis of `id`.
std::vector<const Node*> levels_of(const Editor& editor, ValueId id, const Shape& leading) {
  const Node* maker = maker_behind_reshapes(editor, id);
  std::vector<const Node*> levels{maker};
  if (maker != nullptr && maker->is("Concat")) {
    const Shape joined = sizes_of(editor, maker->outputs[0]);
    const int axis = normalize_axis(maker->get_int("axis"), joined.size());
    if (element_count(std::span(joined).first(axis)) != element_count(leading)) return {};
    levels.clear();
    for (const ValueId part : maker->inputs) levels.push_back(maker_behind_reshapes(editor, part));
  }
  const auto fits = [&](const Node* node) { return samples_bilinearly(editor, node, leading); };
  if (levels.size() > kMostLevels || !std::ranges::all_of(levels, fits)) return {};
  return levels;
}

/// The input of the Softmax that makes `id`, if that runs over `points` neighbours. Else kNoValue.
ValueId logits_of(const Editor& editor, ValueId id, std::int64_t points) {
  const Node* softmax = editor.producer(id, "Softmax");
  if (softmax == nullptr) return kNoValue;
  const Shape shape = sizes_of(editor, id);
  const int axis =
      normalize_axis(softmax->get_int("axis", softmax->opset < 13 ? 1 : -1), shape.size());
  return axis + 1 == std::ssize(shape) && shape.back() == points ? softmax->inputs[0] : kNoValue;
}

/// `shape` is that of the weighted samples: [batch * heads, size, queries, points].
void replace_by_deformable(Editor& editor, const std::vector<const Node*>& levels, ValueId factors,
                           const Shape& shape) {
  SplitOperand value{.common = shape[1], .shares_rows = true};
  SplitOperand grid{.common = shape[2], .shares_rows = false};
  const SplitOperand weights{{factors}, {shape[3]}, shape[2], false};
  Shape heights;
  Shape widths;
  Shape points;
  for (const Node* level : levels) {
    heights.push_back(sizes_of(editor, level->inputs[0])[2]);
    widths.push_back(sizes_of(editor, level->inputs[0])[3]);
    points.push_back(sizes_of(editor, level->inputs[1])[2]);
    value.pieces.push_back(level->inputs[0]);
    value.lengths.push_back(heights.back() * widths.back());
    grid.pieces.push_back(level->inputs[1]);
    grid.lengths.push_back(2 * points.back());
  }
  // Any division into batch and heads gives the same result. The right one needs no copies.
  std::int64_t heads = shape[0];
  const auto suits = [&](const SplitOperand& operand) {
    return shape[0] % heads == 0 && operand.source(editor, shape[0] / heads, heads) != kNoValue;
  };
  while (heads > 1 && !suits(value) && !suits(grid)) --heads;
  const std::int64_t batch = shape[0] / heads;

  ValueId places = grid.whole(editor, batch, heads);
  if (sizes_of(editor, places).back() != 2)
    places = add_reshape(editor, places, {batch, shape[2], heads, shape[3], 2});
  const ValueId odds = weights.whole(editor, batch, heads);
  const ValueId logits = logits_of(editor, odds, shape[3]);
  const ValueId output = editor.node(editor.index()).outputs[0];
  const ValueId sums = editor.add_early(
      {.op = "DeformableAttention",
       .domain = std::string(kNativeDomain),
       .opset = 1,
       .name = editor.node(editor.index()).name,
       .inputs = {add_reshape(editor, value.whole(editor, batch, heads), value.shape(batch, heads)),
                  places,
                  add_reshape(editor, logits == kNoValue ? odds : logits,
                              weights.shape(batch, heads))},
       .attributes = {{"heights", heights},
                      {"widths", widths},
                      {"points", points},
                      {"softmax", std::int64_t{logits == kNoValue ? 0 : 1}}}});
  const ValueId heads_first = add_transpose(editor, sums, {0, 2, 3, 1});
  replace_with(editor, add_reshape(editor, heads_first, sizes_of(editor, output)));
}

void fuse_deformable_attention(Graph& graph) {
  Editor::run(graph, [](Editor& editor, Node& node) {
    if (!node.is("ReduceSum") || !is_sized(editor, node.inputs[0])) return;
    const Node* product = editor.producer(node.inputs[0], "Mul");
    const Shape shape = sizes_of(editor, node.inputs[0]);
    if (product == nullptr || !editor.is_read_once(node.inputs[0]) || shape.size() != 4 ||
        shape[3] > kMostPoints ||
        reduced_axes(node, operands_of(editor.graph(), node), 4) !=
            std::vector{false, false, false, true}) {
      return;
    }
    for (const int side : {0, 1}) {
      const ValueId samples = product->inputs[side];
      const ValueId weights = product->inputs[1 - side];
      if (editor.graph()[samples].shape != shape || !is_sized(editor, weights) ||
          padded_to_rank(sizes_of(editor, weights), 4) != Shape{shape[0], 1, shape[2], shape[3]}) {
        continue;
      }
      const auto levels = levels_of(editor, samples, {shape[0], shape[1], shape[2]});
      if (!levels.empty()) return replace_by_deformable(editor, levels, weights, shape);
    }
  });
}

const RegisterPass kFuseDeformable({"fuse_deformable_attention", PassStage::gpu_sized,
                                    fuse_deformable_attention, "fuse-deformable"});

}  // namespace
}  // namespace foveal::cuda
