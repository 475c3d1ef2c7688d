#include <algorithm>

#include "core/log.h"
#include "core/shape.h"
#include "graph/editor.h"
#include "graph/ops/op_info.h"
#include "graph/passes/passes.h"
#include "graph/propagate.h"

// Every value of the graph for one row becomes the values of all rows, interleaved in memory as
// [blocks][batch][rest], and seen with the batch folded into one of its axes. A reshape keeps that
// order. Any other node is kept if it has an axis along which it works position by position, and
// its inputs can be seen with the batch in that axis.
namespace foveal {
namespace {

struct Placement {
  int axis = 0;
  /// The product of the sizes in front of the batch: those of the axes before `axis`, and possibly
  /// a factor of its own.
  std::int64_t blocks = 1;
};

/// The factor of `axis` that lies in front of the batch, or 0 if the batch cannot be in that axis.
std::int64_t factor_in_front(const Shape& shape, int axis, std::int64_t blocks) {
  const std::int64_t before = count_before(shape, axis);
  return blocks % before == 0 && shape[axis] % (blocks / before) == 0 ? blocks / before : 0;
}

class Rebatcher {
 public:
  explicit Rebatcher(Graph& graph) : graph_(graph) {}

  bool run() {
    for (const ValueId id : graph_.inputs) {
      if (!has_one_row(id)) return refuse("input", graph_[id].name);
      placements_[id] = {};
    }
    bool sound = !graph_.inputs.empty();
    Editor::run(graph_, [&](Editor& editor, Node& node) {
      sound = sound && (visit(editor, node) || refuse("node", node.name));
    });
    return sound && std::ranges::all_of(graph_.outputs, [&](ValueId id) {
             return put_batch_first(id) || refuse("output", graph_[id].name);
           });
  }

 private:
  static bool refuse(std::string_view kind, const std::string& name) {
    log(LogLevel::debug, "not rebatching, because of {} \"{}\"", kind, name);
    return false;
  }

  Shape shape_of(ValueId id) const { return graph_[id].shape.value(); }

  bool has_one_row(ValueId id) const {
    const Shape shape = shape_of(id);
    return !shape.empty() && shape[0] == 1 && element_count(shape) > 0;
  }

  bool put_batch_first(ValueId output) {
    const auto placed = placements_.find(output);
    if (placed == placements_.end() || placed->second.blocks != 1 || !has_one_row(output))
      return false;
    if (std::exchange(placed->second.axis, 0) == 0) return true;
    const ValueId before = graph_.add_value({.name = graph_[output].name + "/rows"});
    Shape shape = shape_of(output);
    shape[0] = -1;
    Editor::run(graph_, [&](Editor& editor, Node& node) {
      std::ranges::replace(node.inputs, output, before);
      const auto made = std::ranges::find(node.outputs, output);
      if (made == node.outputs.end()) return;
      *made = before;
      editor.append({.op = "Reshape",
                     .opset = editor.opset(),
                     .name = graph_[before].name,
                     .inputs = {before, editor.ints(shape)},
                     .outputs = {output}});
    });
    return true;
  }

  bool visit(Editor& editor, Node& node) {
    const auto is_batched = [&](ValueId id) { return placements_.contains(id); };
    const auto is_static = [&](ValueId id) {
      return id != kNoValue && graph_[id].is_static() && element_count(shape_of(id)) > 0;
    };
    if (is_random(node) || has_subgraphs(node) || !std::ranges::all_of(node.outputs, is_static))
      return false;
    if (std::ranges::none_of(node.inputs, is_batched)) return true;
    if (op_info(node).kind == OpKind::reshape) {
      return is_batched(node.inputs[0]) && !is_batched(node.input(1)) && reshape(editor, node);
    }
    if (node.is("Gather") && std::ranges::all_of(node.inputs, is_batched))
      return gather(editor, node);
    // An axis that needs no input reshaped is best.
    for (const bool may_reshape : {false, true}) {
      for (int axis = 0; axis < std::ssize(shape_of(node.outputs[0])); ++axis) {
        const std::optional<FreeAxis> free = free_axis(graph_, node, axis);
        const std::int64_t factor = free ? common_factor(node, *free, axis, may_reshape) : 0;
        if (factor == 0 || !can_drop_fixed_batch(node, axis)) continue;
        keep(editor, node, *free, axis, factor);
        return true;
      }
    }
    return false;
  }

  bool reshape(Editor& editor, Node& node) {
    const Shape shape = shape_of(node.outputs[0]);
    const std::int64_t blocks = placements_.at(node.inputs[0]).blocks;
    std::optional<int> best;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      const std::int64_t factor = factor_in_front(shape, axis, blocks);
      if (factor > 0) best = axis;
      // Models put the batch in front of what they merge it with, such as attention heads.
      if (factor == 1) break;
    }
    if (!best) return false;
    placements_[node.outputs[0]] = {*best, blocks};
    editor.become("Reshape", {node.inputs[0], open_shape(editor, shape, *best)});
    return true;
  }

  /// Each row's indices pick from that row's data.
  bool gather(Editor& editor, Node& node) {
    const Shape data = shape_of(node.inputs[0]);
    const Shape shape = shape_of(node.outputs[0]);
    const int axis = normalize_axis(node.get_int("axis", 0), data.size());
    const auto is_outermost = [&](ValueId id) { return placements_.at(id).blocks == 1; };
    if (node.opset < 11 || count_before(data, axis) != 1 ||
        !std::ranges::all_of(node.inputs, is_outermost)) {
      return false;
    }
    const std::int64_t width = element_count(data) / data[axis];
    const std::int64_t count = element_count(shape_of(node.inputs[1]));
    const ValueId rows =
        editor.add("Reshape", {node.inputs[0], editor.ints({-1, data[axis], width})});
    const ValueId indices = editor.add("Reshape", {node.inputs[1], editor.ints({-1, count, 1})});
    const ValueId picked = editor.add(
        "GatherElements", {rows, editor.add("Expand", {indices, editor.ints({1, 1, width})})},
        {{"axis", std::int64_t{1}}});
    placements_[node.outputs[0]] = {};
    editor.become("Reshape", {picked, open_shape(editor, shape, 0)});
    return true;
  }

  /// The factor in front of the batch on which all batched inputs agree, or 0.
  std::int64_t common_factor(const Node& node, const FreeAxis& free, int axis,
                             bool may_reshape) const {
    const std::int64_t size = shape_of(node.outputs[0])[axis];
    std::int64_t common = 0;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const int own = free.inputs[i];
      const auto placed = placements_.find(node.inputs[i]);
      if (own == FreeAxis::kShared) {
        if (placed != placements_.end()) return 0;
        continue;
      }
      const Shape shape = shape_of(node.inputs[i]);
      if (own >= std::ssize(shape)) return 0;
      if (placed == placements_.end()) {
        if (shape[own] != size && !(free.broadcasts && shape[own] == 1)) return 0;
        continue;
      }
      const std::int64_t factor = factor_in_front(shape, own, placed->second.blocks);
      if (shape[own] != size || factor == 0 || (common != 0 && factor != common) ||
          (own != placed->second.axis && !may_reshape)) {
        return 0;
      }
      common = factor;
    }
    return common;
  }

  void keep(Editor& editor, Node& node, const FreeAxis& free, int axis, std::int64_t factor) {
    const Node original = node;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const int own = free.inputs[i];
      if (own == FreeAxis::kShared) continue;
      ValueId& input = node.inputs[i];
      const Shape shape = shape_of(input);
      if (const auto placed = placements_.find(input); placed != placements_.end()) {
        if (placed->second.axis == own) continue;
      } else if (free.broadcasts && shape[own] == 1) {
        continue;
      } else {
        input = repeat(editor, input, count_before(shape, own) * factor);
      }
      input = editor.add("Reshape", {input, open_shape(editor, shape, own)});
    }
    for (const ValueId id : node.outputs)
      placements_[id] = {axis, count_before(shape_of(id), axis) * factor};
    drop_fixed_batch(editor, node, original, axis);
  }

  /// A Resize's sizes are rewritten only where the batch has the first axis to itself.
  bool can_drop_fixed_batch(const Node& node, int axis) const {
    return !(node.is("Resize") || node.is("Upsample")) ||
           (axis == 0 && has_one_row(node.inputs[0]));
  }

  /// Rewrites the constants that name the size of the batch's axis.
  void drop_fixed_batch(Editor& editor, Node& node, const Node& original, int axis) {
    Shape shape = shape_of(node.outputs[0]);
    if (node.is("Expand")) {
      shape[axis] = 1;
      node.inputs[1] = editor.ints(shape);
    } else if (node.is("Resize") && node.input(3) != kNoValue && !node.has("axes") &&
               element_count(shape_of(node.inputs[3])) > 0) {
      shape.erase(shape.begin());
      node.inputs[3] = join(editor, {batch_size(editor), editor.ints(shape)});
    } else if (node.is("Slice")) {
      restate_slice(
          editor, node,
          slice_axes(original, operands_of(graph_, original), shape_of(original.inputs[0])),
          shape_of(original.inputs[0]));
    }
  }

  /// Names only the axes that are cut.
  static void restate_slice(Editor& editor, Node& node, const std::vector<SliceAxis>& taken,
                            const Shape& shape) {
    std::vector<std::int64_t> starts;
    std::vector<std::int64_t> ends;
    std::vector<std::int64_t> axes;
    std::vector<std::int64_t> steps;
    for (int axis = 0; axis < std::ssize(taken); ++axis) {
      const auto [start, step, count] = taken[axis];
      if (count == shape[axis] && (step == 1 || count == 1)) continue;
      const std::int64_t end = start + step * count;
      starts.push_back(start);
      ends.push_back(end < 0 ? INT64_MIN : end);
      axes.push_back(axis);
      steps.push_back(step);
    }
    const ValueId data = node.inputs[0];
    if (axes.empty()) {
      editor.become("Identity", {data});
    } else if (node.opset < 10) {
      editor.become("Slice", {data}, {{"starts", starts}, {"ends", ends}, {"axes", axes}});
    } else {
      editor.become("Slice", {data, editor.ints(starts), editor.ints(ends), editor.ints(axes),
                              editor.ints(steps)});
    }
  }

  /// A value that is the same for every row, as [blocks][batch][rest].
  ValueId repeat(Editor& editor, ValueId id, std::int64_t blocks) {
    const ValueId one = editor.ints({1});
    return editor.add("Expand", {editor.add("Reshape", {id, editor.ints({blocks, 1, -1})}),
                                 join(editor, {one, batch_size(editor), one})});
  }

  ValueId batch_size(Editor& editor) {
    if (batch_size_ == kNoValue) {
      batch_size_ =
          editor.add("Gather", {editor.add("Shape", {graph_.inputs[0]}), editor.ints({0})});
    }
    return batch_size_;
  }

  static ValueId join(Editor& editor, std::vector<ValueId> parts) {
    return editor.add("Concat", std::move(parts), {{"axis", std::int64_t{0}}});
  }

  static ValueId open_shape(Editor& editor, Shape shape, int axis) {
    shape[axis] = -1;
    return editor.ints(shape);
  }

  Graph& graph_;
  /// Of the values that depend on the inputs.
  std::unordered_map<ValueId, Placement> placements_;
  ValueId batch_size_ = kNoValue;
};

}  // namespace

std::optional<Graph> rebatch(const Graph& graph, std::span<const Shape> input_shapes,
                             const Evaluator& evaluate) {
  Graph result = specialize(graph, input_shapes, evaluate);
  if (!Rebatcher(result).run()) return std::nullopt;

  std::vector<bool> is_edge(result.values.size());
  for (const auto* ids : {&result.inputs, &result.outputs}) {
    for (const ValueId id : *ids) is_edge[id] = true;
  }
  for (std::size_t id = 0; id < is_edge.size(); ++id) {
    Value& value = result.values[id];
    if (is_edge[id]) {
      value.shape.value()[0] = -1;
      value.dim_names = {"batch"};
      value.dim_names.resize(value.shape.value().size());
    } else if (!value.constant) {
      value.shape.reset();
    }
  }
  return result;
}

}  // namespace foveal
