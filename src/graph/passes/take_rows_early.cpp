// Layers that work on each row alone need to run only on the rows that are taken afterwards: a
// classifier's class token, or the queries that a detector's TopK picks.

#include <algorithm>
#include <map>
#include <tuple>

#include "core/shape.h"
#include "graph/pass.h"
#include "graph/passes/epilogues.h"
#include "graph/passes/sized.h"
#include "graph/passes/view_chain.h"

namespace foveal {
namespace {

/// Which rows a node takes.
struct RowChoice {
  int axis = 0;
  /// A Slice of that axis alone, a Gather that keeps the rank, or a GatherElements whose indices
  /// have a last axis of 1.
  Node node;
  /// What tells it from other choices of that operator: its indices, or a Slice's start and step.
  Shape settings;
  /// Of all the rows and of those taken, without the last axis.
  Shape all;
  Shape taken;
};

std::optional<RowChoice> row_choice_of(Editor& editor, const Node& node) {
  const bool gathers = node.is("Gather") || node.is("GatherElements");
  if ((!gathers && !node.is("Slice")) || !is_sized(editor, node.inputs[0]) ||
      !is_sized(editor, node.outputs[0])) {
    return std::nullopt;
  }
  RowChoice choice{.node = node, .all = sizes_of(editor, node.inputs[0])};
  Shape taken = sizes_of(editor, node.outputs[0]);
  if (gathers) {
    choice.axis = normalize_axis(node.get_int("axis", 0), choice.all.size());
  } else {
    const std::vector<SliceAxis> cuts = cuts_of(editor, node, node.outputs[0]);
    if (cuts.empty() || std::ranges::any_of(cuts, [](const auto& cut) { return cut.step < 0; }))
      return std::nullopt;
    choice.axis = static_cast<int>(std::ranges::mismatch(taken, choice.all).in1 - taken.begin());
    if (choice.axis == std::ssize(cuts)) return std::nullopt;
    // The node's own settings may name the last axis too, which has other sizes further back.
    const auto [start, step, count] = cuts[choice.axis];
    choice.settings = {start, step};
    choice.node = {.op = "Slice", .opset = 13, .name = node.name};
    choice.node.inputs = {node.inputs[0], editor.ints({start}),
                          editor.ints({start + (count - 1) * step + 1}), editor.ints({choice.axis}),
                          editor.ints({step})};
  }
  ValueId& indices = choice.node.inputs[1];
  if (node.is("Gather") && taken.size() < choice.all.size()) {
    indices = add_reshape(editor, indices, {1});
    taken.insert(taken.begin() + choice.axis, 1);
  }
  if (node.is("GatherElements")) {
    while (const Node* expand = editor.producer(indices, "Expand")) indices = expand->inputs[0];
    if (!is_sized(editor, indices) ||
        padded_to_rank(sizes_of(editor, indices), taken.size()).back() != 1) {
      return std::nullopt;
    }
  }
  if (gathers) choice.settings = {indices};
  if (choice.axis + 1 >= std::ssize(choice.all) || taken.size() != choice.all.size())
    return std::nullopt;
  Shape expected = choice.all;
  expected[choice.axis] = taken[choice.axis];
  if (taken != expected || taken[choice.axis] * 2 > choice.all[choice.axis]) return std::nullopt;
  choice.all.pop_back();
  choice.taken.assign(taken.begin(), taken.end() - 1);
  return choice;
}

/// A linear layer or a norm that makes each of `rows` from the same row of its first input.
bool is_row_layer(const Editor& editor, const Node& node, const Shape& rows) {
  const auto has_rank = [&](std::size_t input, std::size_t rank) {
    const Tensor* weights = editor.graph().constant(node.input(input));
    return node.input(input) == kNoValue || (weights != nullptr && weights->shape().size() == rank);
  };
  if (node.is("MatMul")) return has_rank(1, 2);
  return is_norm(node) && has_rank(1, 1) && has_rank(2, 1) &&
         normalize_axis(node.get_int("axis", -1), rows.size() + 1) == std::ssize(rows);
}

class RowTaker {
 public:
  void visit(Editor& editor, Node& node) {
    const std::optional<RowChoice> choice = row_choice_of(editor, node);
    if (!choice) return;
    bool saves_work = false;
    std::set<ValueId> region = made_only_for(editor, [&](const Node& maker) {
      const Shape shape = sizes_of(editor, maker.outputs[0]);
      if (shape.empty() || Shape(shape.begin(), shape.end() - 1) != choice->all) return false;
      const bool is_layer = is_row_layer(editor, maker, choice->all);
      saves_work |= is_layer;
      return is_layer || is_plain_elementwise(maker);
    });
    if (!saves_work) region.clear();
    if (region.empty() && !gathered_.contains(key_of(*choice, node.inputs[0]))) return;
    std::map<ValueId, ValueId> made;
    const ValueId result = remake(editor, *choice, region, node.inputs[0], made);
    replace_with(editor, add_reshape(editor, result, sizes_of(editor, node.outputs[0])));
  }

 private:
  using Key = std::tuple<ValueId, int, std::string, Shape, Shape, Shape>;

  static Key key_of(const RowChoice& choice, ValueId id) {
    return {id, choice.axis, choice.node.op, choice.settings, choice.all, choice.taken};
  }

  /// The chosen rows of a value that broadcasts to all of them.
  ValueId take(Editor& editor, const RowChoice& choice, ValueId id) {
    const Shape own = padded_to_rank(sizes_of(editor, id), choice.all.size() + 1);
    if (own[choice.axis] == 1) return id;
    const auto [entry, is_new] = gathered_.try_emplace(key_of(choice, id));
    if (!is_new) return entry->second;
    const auto expand = [&](ValueId from, Shape shape) {
      shape.push_back(own.back());
      if (sizes_of(editor, from) == shape) return from;
      // Not folded: a view of a constant is free.
      return editor.add_early({.op = "Expand",
                               .opset = 13,
                               .name = choice.node.name,
                               .inputs = {from, editor.ints(shape)}});
    };
    Node node = choice.node;
    node.inputs[0] = expand(id, choice.all);
    if (node.is("GatherElements")) node.inputs[1] = expand(node.inputs[1], choice.taken);
    return entry->second = editor.add_early(std::move(node));
  }

  ValueId remake(Editor& editor, const RowChoice& choice, const std::set<ValueId>& region,
                 ValueId id, std::map<ValueId, ValueId>& made) {
    if (!region.contains(id)) return take(editor, choice, id);
    if (made.contains(id)) return made.at(id);
    Node node = *editor.producer(id);
    const std::size_t with_rows = is_plain_elementwise(node) ? node.inputs.size() : 1;
    for (ValueId& input : std::span(node.inputs).first(with_rows)) {
      if (input != kNoValue) input = remake(editor, choice, region, input, made);
    }
    return made[id] = editor.add_early(std::move(node));
  }

  std::map<Key, ValueId> gathered_;
};

void take_rows_early(Graph& graph) {
  RowTaker taker;
  Editor::run(graph, [&](Editor& editor, Node& node) { taker.visit(editor, node); });
}

const RegisterPass kTakeRowsEarly({"take_rows_early", PassStage::gpu_sized, take_rows_early,
                                   "take-rows-early"});

}  // namespace
}  // namespace foveal
