#include "graph/passes/view_chain.h"

#include <algorithm>
#include <functional>

#include "core/shape.h"
#include "graph/ops/op_info.h"
#include "graph/passes/sized.h"
#include "graph/propagate.h"

namespace foveal {
namespace {

ViewChain empty_chain(const Editor& editor, ValueId id) {
  const Shape shape = sizes_of(editor, id);
  const Shape strides = row_major_strides(shape);
  ViewChain chain{.source = id, .from = shape, .to = shape};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) chain.factors.push_back({shape[axis], strides[axis]});
  }
  return chain;
}

ViewChain::Factors joined(const std::vector<ViewChain::Factors>& axes) {
  ViewChain::Factors all;
  for (const ViewChain::Factors& axis : axes) all.insert(all.end(), axis.begin(), axis.end());
  return all;
}

Shape factor_sizes(const ViewChain::Factors& factors) {
  Shape sizes;
  for (const ViewChain::Factor& factor : factors) sizes.push_back(factor.size);
  return sizes;
}

/// The perm that puts the factors in the source's order.
Shape source_order(const ViewChain::Factors& factors) {
  Shape order = all_axes(factors.size());
  std::ranges::sort(order, std::greater(), [&](std::int64_t i) { return factors[i].stride; });
  return order;
}

}  // namespace

bool only_reshapes(const Editor& editor, const Node& node) {
  if (node.outputs.size() != 1 || !is_sized(editor, node.input(0)) ||
      !is_sized(editor, node.outputs[0]) || !editor.graph().has_constant_settings(node)) {
    return false;
  }
  if (op_info(node).kind == OpKind::reshape) return true;
  const Shape shape = sizes_of(editor, node.inputs[0]);
  if (element_count(shape) != element_count(sizes_of(editor, node.outputs[0]))) return false;
  if (!node.is("Slice")) return node.is("Expand");
  return std::ranges::all_of(slice_axes(node, operands_of(editor.graph(), node), shape),
                             [](const SliceAxis& axis) { return axis.step == 1; });
}

bool only_rearranges(const Editor& editor, const Node& node) {
  return node.is("Transpose") ? is_sized(editor, node.input(0)) : only_reshapes(editor, node);
}

Shape perm_of(const Editor& editor, const Node& transpose) {
  return perm_of(transpose, sizes_of(editor, transpose.inputs[0]).size());
}

std::vector<SliceAxis> cuts_of(const Editor& editor, const Node& node, ValueId id) {
  if (!(node.is("Slice") || node.is("Split") || node.is("Gather")) ||
      !is_sized(editor, node.inputs[0]) || !editor.graph().has_constant_settings(node) ||
      !std::ranges::all_of(node.outputs, [&](ValueId each) { return is_sized(editor, each); })) {
    return {};
  }
  const Shape shape = sizes_of(editor, node.inputs[0]);
  if (node.is("Slice")) return slice_axes(node, operands_of(editor.graph(), node), shape);
  std::vector<SliceAxis> cuts;
  for (const std::int64_t size : shape) cuts.push_back({.count = size});
  const int axis = normalize_axis(node.get_int("axis", 0), shape.size());
  if (node.is("Split")) {
    for (auto output = node.outputs.begin(); *output != id; ++output)
      cuts[axis].start += sizes_of(editor, *output)[axis];
    cuts[axis].count = sizes_of(editor, id)[axis];
    return cuts;
  }
  const std::optional<double> index = editor.scalar(node.inputs[1]);
  const auto size = static_cast<double>(shape[axis]);
  if (!index || *index < -size || *index >= size) return {};
  cuts[axis] = {static_cast<std::int64_t>(*index < 0 ? *index + size : *index), 1, 1};
  return cuts;
}

bool ends_view_chain(Editor& editor, const Node& node) {
  if (!only_rearranges(editor, node)) return false;
  const int reader = editor.uses().only_consumer(node.outputs[0]);
  return reader < 0 || editor.node(reader).input(0) != node.outputs[0] ||
         !only_rearranges(editor, editor.node(reader));
}

ViewChain ViewChain::of(const Editor& editor, ValueId id) {
  const Node* last = editor.producer(id);
  return last != nullptr && only_rearranges(editor, *last) ? ending_in(editor, *last)
                                                           : empty_chain(editor, id);
}

ViewChain ViewChain::ending_in(const Editor& editor, const Node& last) {
  const ValueId input = last.inputs[0];
  ViewChain chain = editor.is_read_once(input) ? of(editor, input) : empty_chain(editor, input);
  if (last.is("Transpose")) {
    if (!chain.factors_by_axis()) chain = empty_chain(editor, input);
    chain.factors =
        joined(permuted(chain.factors_by_axis().value(), perm_of(last, chain.to.size())));
  }
  chain.nodes.push_back(last);
  chain.to = sizes_of(editor, last.outputs[0]);
  return chain;
}

bool ViewChain::keeps_order() const {
  return std::ranges::is_sorted(factors, std::greater(), &Factor::stride);
}

std::optional<std::vector<ViewChain::Factors>> ViewChain::factors_by_axis() const {
  std::vector<Factors> axes(to.size());
  Factors rest = factors;
  for (std::size_t axis = to.size(); axis-- > 0;) {
    for (std::int64_t needed = to[axis]; needed > 1;) {
      Factor& inner = rest.back();
      const std::int64_t taken = std::min(needed, inner.size);
      if (needed % taken != 0 || inner.size % taken != 0) return std::nullopt;
      axes[axis].insert(axes[axis].begin(), {taken, inner.stride});
      needed /= taken;
      inner = {inner.size / taken, inner.stride * taken};
      if (inner.size == 1) rest.pop_back();
    }
  }
  return axes;
}

ValueId ViewChain::replay(Editor& editor, ValueId id) const {
  for (Node node : nodes) {
    node.inputs[0] = id;
    id = editor.add_early(std::move(node));
  }
  return id;
}

ValueId ViewChain::apply(Editor& editor, ValueId id) const {
  if (keeps_order()) return add_reshape(editor, id, to);
  const Shape order = source_order(factors);
  Shape perm(order.size());
  for (std::int64_t i = 0; i < std::ssize(order); ++i) perm[order[i]] = i;
  const ValueId cut = add_reshape(editor, id, permuted(factor_sizes(factors), order));
  return add_reshape(editor, add_transpose(editor, cut, perm), to);
}

ValueId ViewChain::undo(Editor& editor, ValueId id) const {
  if (!is_sized(editor, id)) return kNoValue;
  const Shape own = padded_to_rank(sizes_of(editor, id), to.size());
  if (keeps_order() && own == to) return add_reshape(editor, id, from);
  const std::optional<std::vector<Factors>> axes = factors_by_axis();
  if (!axes) return kNoValue;
  const Shape strides = row_major_strides(from);
  // The value's size along each factor, and along each axis of the source.
  Shape sizes;
  Shape shape(from.size(), 1);
  for (std::size_t axis = 0; axis < to.size(); ++axis) {
    for (const Factor& factor : (*axes)[axis]) {
      sizes.push_back(own[axis] > 1 ? factor.size : 1);
      const auto holds_it = [&](std::int64_t stride) { return stride <= factor.stride; };
      shape[std::ranges::find_if(strides, holds_it) - strides.begin()] *= sizes.back();
    }
  }
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (shape[axis] != 1 && shape[axis] != from[axis]) return kNoValue;
  }
  if (!keeps_order()) {
    id = add_transpose(editor, add_reshape(editor, id, sizes), source_order(joined(*axes)));
  }
  return add_reshape(editor, id, shape);
}

}  // namespace foveal
