#include "graph/passes/sized.h"

#include <algorithm>
#include <utility>

#include "core/shape.h"
#include "graph/onnx_io.h"
#include "graph/propagate.h"

namespace foveal {
namespace {

constexpr int kSizedOpset = 13;

Node plain_node(Editor& editor, std::string op, std::vector<ValueId> inputs,
                Attributes attributes) {
  return {.op = std::move(op),
          .opset = kSizedOpset,
          .name = editor.node(editor.index()).name,
          .inputs = std::move(inputs),
          .attributes = std::move(attributes)};
}

}  // namespace

bool is_sized(const Editor& editor, ValueId id) {
  return id != kNoValue && editor.graph()[id].is_static() &&
         element_count(sizes_of(editor, id)) > 0;
}

Shape sizes_of(const Editor& editor, ValueId id) { return editor.graph()[id].shape.value(); }

ValueId add_or_fold(Editor& editor, Node node) {
  node.outputs.resize(1);
  if (auto results = evaluate_quickly(node, operands_of(editor.graph(), node))) {
    return editor.constant(std::move(results->front()));
  }
  return editor.add_early(std::move(node));
}

ValueId add_or_fold(Editor& editor, std::string op, std::vector<ValueId> inputs,
                    Attributes attributes) {
  return add_or_fold(editor,
                     plain_node(editor, std::move(op), std::move(inputs), std::move(attributes)));
}

ValueId add_reshape(Editor& editor, ValueId id, const Shape& shape) {
  if (sizes_of(editor, id) == shape) return id;
  return add_or_fold(editor, "Reshape", {id, editor.ints(shape)});
}

ValueId add_transpose(Editor& editor, ValueId id, const Shape& perm) {
  const Shape shape = sizes_of(editor, id);
  Shape moved = perm;
  std::erase_if(moved, [&](std::int64_t axis) { return shape[axis] == 1; });
  if (std::ranges::is_sorted(moved)) return add_reshape(editor, id, permuted(shape, perm));
  // Not folded: a view of a constant is free, where a new constant is uploaded for each plan.
  return editor.add_early(plain_node(editor, "Transpose", {id}, {{"perm", perm}}));
}

ValueId add_expand(Editor& editor, ValueId id, const Shape& shape) {
  if (element_count(sizes_of(editor, id)) == element_count(shape)) {
    return add_reshape(editor, id, shape);
  }
  return add_or_fold(editor, "Expand", {id, editor.ints(shape)});
}

ValueId add_cast(Editor& editor, ValueId id, DType dtype) {
  if (editor.graph()[id].dtype == dtype) return id;
  return add_or_fold(editor, "Cast", {id}, {{"to", std::int64_t{onnx_type(dtype)}}});
}

void replace_with(Editor& editor, ValueId result) {
  const ValueId output = editor.node(editor.index()).outputs[0];
  // Through a Reshape, unlike an Identity, a kernel can write straight into the caller's memory.
  if (editor.uses().is_output(output)) {
    editor.become("Reshape", {result, editor.ints(sizes_of(editor, output))});
  } else {
    editor.forward({result});
  }
}

std::set<ValueId> made_only_for(Editor& editor, const std::function<bool(const Node&)>& belongs) {
  const auto is_known = [&](ValueId id) { return id == kNoValue || is_sized(editor, id); };
  std::set<int> members{editor.index()};
  std::set<ValueId> values;
  for (int index = editor.index() - 1; index >= 0; --index) {
    const Node& node = editor.node(index);
    if (node.outputs.size() != 1 || editor.is_unused(node.outputs[0])) continue;
    const ValueId id = node.outputs[0];
    if (std::ranges::includes(members, editor.uses().consumers(id)) &&
        !editor.uses().is_output(id) && is_known(id) &&
        std::ranges::all_of(node.inputs, is_known) && belongs(node)) {
      members.insert(index);
      values.insert(id);
    }
  }
  return values;
}

std::optional<Scaling> scaling_of(const Editor& editor, const Node& node) {
  if (!node.is("Mul") && !node.is("Div")) return std::nullopt;
  for (const int side : {0, 1}) {
    const ValueId input = node.inputs[side];
    const std::optional<double> number = editor.scalar(node.inputs[1 - side]);
    if (!number || (node.is("Div") && side == 1) ||
        editor.graph()[input].shape != editor.graph()[node.outputs[0]].shape) {
      continue;
    }
    return Scaling{input, node.is("Div") ? 1 / *number : *number};
  }
  return std::nullopt;
}

}  // namespace foveal
