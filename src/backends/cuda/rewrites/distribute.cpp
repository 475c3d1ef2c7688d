#include <algorithm>

#include "backends/cuda/expression.h"
#include "backends/cuda/plan/placement.h"
#include "core/convert.h"
#include "core/shape.h"
#include "graph/editor.h"
#include "graph/pass.h"
#include "graph/propagate.h"

namespace foveal::cuda {
namespace {

/// A value as the concatenation of others.
struct Pieces {
  int axis;
  std::vector<ValueId> parts;
};

/// The indices of one axis that a Split's or Slice's result takes.
struct Cut {
  int axis;
  std::int64_t start;
  std::int64_t count;
};

/// The axis of `to` that `axis` of `from` becomes in a Reshape, if it stays whole and alone.
std::optional<int> kept_axis(const Shape& from, const Shape& to, int axis) {
  const std::int64_t outer = element_count(std::span(from).first(axis));
  for (int kept = 0; kept < std::ssize(to); ++kept) {
    if (to[kept] == from[axis] && element_count(std::span(to).first(kept)) == outer) return kept;
  }
  return std::nullopt;
}

class Distributor {
 public:
  /// Adds to `sources` the convolutions' results whose Concat it takes apart.
  Distributor(Editor& editor, std::vector<ValueId>& sources)
      : editor_(editor), graph_(editor.graph()), sources_(sources) {}

  void visit(Node& node) {
    if (is_unary(node) || node.is_native("SoftArgmax")) distribute(node);
  }

 private:
  static bool is_unary(const Node& node) { return is_elementwise(node) && node.inputs.size() == 1; }

  /// A copy, since adding a value moves the others.
  Shape shape(ValueId id) const { return shape_of(graph_[id]); }

  /// Null unless the node and its first input are static and not empty.
  const Node* maker_of(ValueId id) const {
    const Node* node = editor_.producer(id);
    const bool known = node != nullptr && node->input(0) != kNoValue && graph_[id].is_static() &&
                       graph_[node->inputs[0]].is_static() && element_count(shape(id)) > 0;
    return known ? node : nullptr;
  }

  ValueId add_like(Node node, ValueId input) {
    node.inputs[0] = input;
    return editor_.add_early(std::move(node));
  }

  ValueId add_reshape(const Node& like, ValueId input, const Shape& sizes) {
    const ValueId list = graph_.add_constant(like.name + "/shape", make_tensor(sizes));
    return editor_.add_early(
        {.op = "Reshape", .opset = 13, .name = like.name, .inputs = {input, list}});
  }

  std::optional<Cut> cut_of(const Node& node, ValueId id) const {
    const Shape whole = shape(node.inputs[0]);
    if (node.is("Split")) {
      Cut cut{normalize_axis(node.get_int("axis", 0), whole.size()), 0, 0};
      for (auto output = node.outputs.begin(); *output != id; ++output) {
        if (*output == kNoValue) return std::nullopt;
        cut.start += shape(*output)[cut.axis];
      }
      cut.count = shape(id)[cut.axis];
      return cut;
    }
    if (!node.is("Slice") || !graph_.has_constant_settings(node)) return std::nullopt;
    std::optional<Cut> cut;
    const std::vector<SliceAxis> axes = slice_axes(node, operands_of(graph_, node), whole);
    for (int axis = 0; axis < std::ssize(axes); ++axis) {
      const bool shortens = axes[axis].count != whole[axis];
      if (axes[axis].step != 1 || (shortens && cut)) return std::nullopt;
      if (shortens) cut = Cut{axis, axes[axis].start, axes[axis].count};
    }
    return cut;
  }

  /// kNoValue unless the cut only undoes a Concat.
  ValueId undo_concat(ValueId id, Cut cut) {
    const Node* node = maker_of(id);
    if (node == nullptr) return kNoValue;
    Shape sizes = shape(id);
    if (node->is("Reshape")) {
      const std::optional<int> axis = kept_axis(sizes, shape(node->inputs[0]), cut.axis);
      const ValueId part =
          axis ? undo_concat(node->inputs[0], {*axis, cut.start, cut.count}) : kNoValue;
      sizes[cut.axis] = cut.count;
      return part == kNoValue ? kNoValue : add_reshape(*node, part, sizes);
    }
    if (!node->is("Concat") || normalize_axis(node->get_int("axis"), sizes.size()) != cut.axis)
      return kNoValue;
    for (const ValueId part : node->inputs) {
      if (cut.start == 0 && shape(part)[cut.axis] == cut.count) return part;
      cut.start -= shape(part)[cut.axis];
    }
    return kNoValue;
  }

  std::optional<Pieces> pieces_of(ValueId id) {
    const Node* node = maker_of(id);
    if (node == nullptr) return std::nullopt;
    Shape sizes = shape(id);
    if (node->is("Concat")) {
      const auto is_empty = [&](ValueId part) { return element_count(shape(part)) == 0; };
      if (std::ranges::any_of(node->inputs, is_empty)) return std::nullopt;
      return Pieces{normalize_axis(node->get_int("axis"), sizes.size()), node->inputs};
    }
    const std::optional<Cut> cut = cut_of(*node, id);
    const Shape perm = node->is("Transpose") ? node->get_ints("perm") : Shape{};
    if (!cut && perm.empty() && !node->is("Reshape")) return std::nullopt;
    std::optional<Pieces> pieces = pieces_of(node->inputs[0]);
    if (!pieces || (cut && cut->axis == pieces->axis)) return std::nullopt;

    std::optional<int> axis = pieces->axis;
    if (!perm.empty())
      axis = static_cast<int>(std::ranges::find(perm, pieces->axis) - perm.begin());
    if (node->is("Reshape")) axis = kept_axis(shape(node->inputs[0]), sizes, pieces->axis);
    if (!axis) return std::nullopt;
    for (ValueId& part : pieces->parts) {
      sizes[*axis] = shape(part)[pieces->axis];
      part = cut            ? undo_concat(part, *cut)
             : perm.empty() ? add_reshape(*node, part, sizes)
                            : add_like(*node, part);
      if (part == kNoValue) return std::nullopt;
    }
    pieces->axis = *axis;
    return pieces;
  }

  /// The convolution's result, after any activation, that `id` is a view of. Else kNoValue.
  ValueId source_of(ValueId id) const {
    const Node* node = maker_of(id);
    if (node != nullptr && (node->is("Reshape") || node->is("Transpose")))
      return source_of(node->inputs[0]);
    while (node != nullptr && is_elementwise(*node)) node = maker_of(node->inputs[0]);
    return node != nullptr && node->is("Conv") ? id : kNoValue;
  }

  /// Before the views, where it joins the convolution's epilogue.
  ValueId apply_early(const Node& unary, ValueId id) {
    if (source_of(id) == id) return add_like(unary, id);
    const Node view = *editor_.producer(id);
    return add_like(view, apply_early(unary, view.inputs[0]));
  }

  void distribute(Node& node) {
    std::optional<Pieces> pieces = pieces_of(node.inputs[0]);
    const auto is_other = [&](ValueId part) { return source_of(part) == kNoValue; };
    if (!pieces || std::ranges::any_of(pieces->parts, is_other) ||
        (!is_unary(node) && pieces->axis == 1))
      return;
    for (ValueId& part : pieces->parts) {
      sources_.push_back(source_of(part));
      part = is_unary(node) ? apply_early(node, part) : add_like(node, part);
    }
    node = concat_for(node, pieces->parts, pieces->axis);
  }

  Editor& editor_;
  Graph& graph_;
  std::vector<ValueId>& sources_;
};

/// An activation or soft-argmax of a Concat of convolutions' results, seen through any views, is
/// applied to each result instead. A detector's head then writes its scores where they are wanted.
void distribute_over_concats(Graph& graph) {
  Graph changed = graph;
  std::vector<ValueId> sources;
  Editor::run(changed,
              [&](Editor& editor, Node& node) { Distributor(editor, sources).visit(node); });
  // Nothing is gained if a Concat that was taken apart is still needed.
  const Uses uses(changed);
  const auto is_read_once = [&](ValueId id) { return uses.only_consumer(id) >= 0; };
  if (!sources.empty() && std::ranges::all_of(sources, is_read_once)) graph = std::move(changed);
}

const RegisterPass kDistribute({"distribute_over_concats", PassStage::gpu_tuned,
                                distribute_over_concats, "skip-concat"});

}  // namespace
}  // namespace foveal::cuda
