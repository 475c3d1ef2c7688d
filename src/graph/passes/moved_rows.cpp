// Swin's shifts, padding, windows and merged patches only move whole rows of features, in several
// copies. All of them become one Gather by a table, which a norm's kernel does as it reads.

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "core/convert.h"
#include "core/shape.h"
#include "graph/ops/op_info.h"
#include "graph/pass.h"
#include "graph/passes/epilogues.h"
#include "graph/passes/sized.h"
#include "graph/passes/view_chain.h"
#include "graph/propagate.h"

namespace foveal {
namespace {

constexpr std::int32_t kZeroRow = -1;
/// For narrower rows the table would be too large a part of the bytes.
constexpr std::int64_t kNarrowestRow = 8;

/// For each axis of a value: for each position along it, an offset into the value that it is made
/// from, or kZeroRow.
using Offsets = std::vector<std::vector<std::int64_t>>;

/// Every sum of one offset from each axis, in row-major order.
std::vector<std::int32_t> all_sums(const Offsets& axes) {
  std::vector<std::int32_t> sums{0};
  for (const std::vector<std::int64_t>& offsets : axes) {
    std::vector<std::int32_t> longer;
    longer.reserve(sums.size() * offsets.size());
    for (const std::int32_t sum : sums) {
      for (const std::int64_t offset : offsets)
        longer.push_back(sum < 0 || offset < 0 ? kZeroRow
                                               : static_cast<std::int32_t>(sum + offset));
    }
    sums = std::move(longer);
  }
  return sums;
}

/// Empty unless the node pads with zeros.
Shape zero_pads_of(const Editor& editor, const Node& node) {
  const bool is_zero = node.input(2) == kNoValue ? node.get_float("value", 0) == 0
                                                 : editor.scalar(node.inputs[2]) == 0.0;
  if (!is_zero || node.get_string("mode", "constant") != "constant" || node.input(3) != kNoValue)
    return {};
  return setting_ints(node, operands_of(editor.graph(), node), "pads").value_or(Shape{});
}

/// Its output `id` is made of whole rows of its input, which run along the last axis.
bool moves_rows(const Editor& editor, const Node& node, ValueId id) {
  if (!is_sized(editor, node.input(0)) || !is_sized(editor, id)) return false;
  const Shape from = sizes_of(editor, node.inputs[0]);
  const Shape to = sizes_of(editor, id);
  if (from.size() < 2 || to.size() < 2) return false;
  const std::int64_t last = std::ssize(from) - 1;
  if (only_reshapes(editor, node)) return to.back() % from.back() == 0;
  if (node.is("Transpose")) return perm_of(editor, node).back() == last;
  if (node.is("Concat"))
    return std::ranges::all_of(node.inputs, [&](ValueId part) { return is_sized(editor, part); });
  if (node.is("Pad")) {
    const Shape pads = zero_pads_of(editor, node);
    return pads.size() == 2 * from.size() && pads[last] == 0 && pads.back() == 0;
  }
  if (const Tensor* indices =
          node.is("Gather") ? editor.graph().constant(node.inputs[1]) : nullptr) {
    const int axis = normalize_axis(node.get_int("axis", 0), from.size());
    const auto is_inside = [&](std::int64_t at) { return at >= -from[axis] && at < from[axis]; };
    return axis != last && std::ranges::all_of(to_vector<std::int64_t>(*indices), is_inside);
  }
  const std::vector<SliceAxis> cuts = cuts_of(editor, node, id);
  return !cuts.empty() && cuts.back().count == from.back() && cuts.back().step == 1;
}

/// The nodes that make a value by moving the rows of one source.
class RowMoves {
 public:
  /// Values from `first_new` on are not followed, since Editor::uses() does not know them.
  RowMoves(const Editor& editor, const Node& last, ValueId first_new)
      : editor_(editor), first_new_(first_new), result_(last.outputs[0]) {
    add(last, result_);
  }

  /// kNoValue if there are several.
  ValueId source() const { return sources_.size() == 1 ? *sources_.begin() : kNoValue; }

  template <class Test>
  bool has_node(Test test) const {
    return std::ranges::any_of(makers_, [&](const auto& entry) { return test(*entry.second); });
  }

  /// Nothing else reads the source, or any value on the way.
  bool is_exclusive() const {
    std::set<int> members;
    for (const auto& entry : makers_) members.insert(editor_.uses().producer(entry.first));
    const auto stays = [&](ValueId id) {
      return id == result_ || (id < first_new_ && !editor_.uses().is_output(id) &&
                               std::ranges::includes(members, editor_.uses().consumers(id)));
    };
    return stays(source()) &&
           std::ranges::all_of(makers_, [&](const auto& entry) { return stays(entry.first); });
  }

  /// With the last axis counted in the source's rows.
  Shape shape_in_rows(ValueId id) const {
    Shape shape = sizes_of(editor_, id);
    shape.back() /= sizes_of(editor_, source()).back();
    return shape;
  }

  /// For each row of `id`, the source's row that it is.
  const std::vector<std::int32_t>& table_of(ValueId id) {
    if (!tables_.contains(id)) tables_[id] = make_table(id);
    return tables_.at(id);
  }

 private:
  void add(const Node& node, ValueId id) {
    if (!makers_.emplace(id, &node).second) return;
    for (const ValueId input :
         std::span(node.inputs).first(node.is("Concat") ? node.inputs.size() : 1)) {
      const Node* maker = input < first_new_ ? editor_.producer(input) : nullptr;
      if (maker != nullptr && moves_rows(editor_, *maker, input)) {
        add(*maker, input);
      } else {
        sources_.insert(input);
      }
    }
  }

  Offsets offsets_of(const Node& node, ValueId id) const {
    const Shape from = shape_in_rows(node.inputs[0]);
    const Shape strides = row_major_strides(from);
    std::vector<SliceAxis> cuts = cuts_of(editor_, node, id);
    const Shape pads = node.is("Pad") ? zero_pads_of(editor_, node) : Shape(2 * from.size());
    Offsets axes(from.size());
    for (std::size_t axis = 0; axis < from.size(); ++axis) {
      const SliceAxis cut =
          cuts.empty() || axis + 1 == from.size()
              ? SliceAxis{-pads[axis], 1, pads[axis] + from[axis] + pads[axis + from.size()]}
              : cuts[axis];
      for (std::int64_t index = 0; index < cut.count; ++index) {
        const std::int64_t at = cut.start + index * cut.step;
        axes[axis].push_back(at >= 0 && at < from[axis] ? at * strides[axis] : kZeroRow);
      }
    }
    if (node.is("Gather")) {
      const int axis = normalize_axis(node.get_int("axis", 0), from.size());
      axes[axis] = to_vector<std::int64_t>(*editor_.graph().constant(node.inputs[1]));
      for (std::int64_t& at : axes[axis]) at = (at < 0 ? at + from[axis] : at) * strides[axis];
    }
    return node.is("Transpose") ? permuted(axes, perm_of(editor_, node)) : axes;
  }

  std::vector<std::int32_t> make_table(ValueId id) {
    const Shape shape = shape_in_rows(id);
    std::vector<std::int32_t> table;
    if (id == source()) {
      table.resize(element_count(shape));
      std::iota(table.begin(), table.end(), 0);
      return table;
    }
    const Node& node = *makers_.at(id);
    if (only_reshapes(editor_, node)) return table_of(node.inputs[0]);
    if (node.is("Concat")) {
      const int axis = normalize_axis(node.get_int("axis"), shape.size());
      const std::int64_t outer = element_count(std::span(shape).first(axis));
      for (std::int64_t index = 0; index < outer; ++index) {
        for (const ValueId part : node.inputs) {
          const std::vector<std::int32_t>& rows = table_of(part);
          const std::int64_t run = std::ssize(rows) / outer;
          table.insert(table.end(), rows.begin() + index * run, rows.begin() + (index + 1) * run);
        }
      }
      return table;
    }
    const std::vector<std::int32_t>& rows = table_of(node.inputs[0]);
    table = all_sums(offsets_of(node, id));
    for (std::int32_t& at : table) at = at < 0 ? kZeroRow : rows[at];
    return table;
  }

  const Editor& editor_;
  ValueId first_new_;
  ValueId result_;
  std::map<ValueId, const Node*> makers_;
  std::set<ValueId> sources_;
  std::map<ValueId, std::vector<std::int32_t>> tables_;
};

/// Strides can express the table, so it costs no copy as it is.
bool is_strided(const std::vector<std::int32_t>& table, const Shape& shape) {
  const Shape strides = row_major_strides(shape);
  Offsets axes{{table[0]}};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const bool is_within_row = axis + 1 == shape.size() || shape[axis] == 1;
    const std::int64_t step = is_within_row ? 1 : table[strides[axis]] - table[0];
    std::vector<std::int64_t>& offsets = axes.emplace_back();
    for (std::int64_t index = 0; index < shape[axis]; ++index) offsets.push_back(index * step);
  }
  return all_sums(axes) == table;
}

/// Each of `parts` equal parts of the table does the same to its own part of the source's `rows`.
bool repeats_in(const std::vector<std::int32_t>& table, std::int64_t parts, std::int64_t rows) {
  const std::int64_t period = std::ssize(table) / parts;
  for (std::int64_t index = period; index < std::ssize(table); ++index) {
    const std::int32_t earlier = table[index - period];
    if (table[index] != (earlier < 0 ? kZeroRow : earlier + rows / parts)) return false;
  }
  return true;
}

/// Directly, or through a few Reshapes and elementwise nodes.
bool feeds_norm(Editor& editor, ValueId id, int steps = 4) {
  return steps >= 0 && std::ranges::any_of(editor.uses().consumers(id), [&](int index) {
           const Node& reader = editor.node(index);
           if (is_norm(reader)) return reader.inputs[0] == id;
           return (is_plain_elementwise(reader) || only_reshapes(editor, reader)) &&
                  feeds_norm(editor, reader.outputs[0], steps - 1);
         });
}

/// The norm that makes the source for these moves alone, and treats all its rows alike.
const Node* norm_before(const Editor& editor, const RowMoves& moves) {
  const Node* node = editor.producer(moves.source());
  if (node == nullptr || !is_norm(*node) || !moves.is_exclusive()) return nullptr;
  const std::size_t rank = sizes_of(editor, moves.source()).size();
  const auto is_per_column = [&](ValueId id) {
    return id == kNoValue || (is_sized(editor, id) && sizes_of(editor, id).size() <= 1);
  };
  const bool fits = normalize_axis(node->get_int("axis", -1), rank) + 1 == static_cast<int>(rank) &&
                    is_per_column(node->input(1)) && is_per_column(node->input(2));
  return fits ? node : nullptr;
}

/// Gathers rows of `x` by `table`, for a result of `shape` in rows, and applies `norm` to them.
ValueId add_row_gather(Editor& editor, ValueId x, std::vector<std::int32_t> table,
                       const Shape& shape, const Node* norm) {
  const Shape from = sizes_of(editor, x);
  const std::int64_t rows = element_count(from) / from.back();
  // One image's table serves the whole batch.
  std::int64_t batch = std::gcd(from[0], shape[0]);
  if (!repeats_in(table, batch, rows)) batch = 1;
  table.resize(table.size() / batch);
  Shape listed{std::ssize(table)};
  if (shape[0] == batch)
    listed.assign(shape.begin() + 1, shape.end() - (shape.back() == 1 ? 1 : 0));

  std::vector<std::int32_t> is_taken;
  for (std::int32_t& row : table) {
    is_taken.push_back(row == kZeroRow ? 0 : 1);
    row = std::max(row, 0);
  }
  ValueId result = add_or_fold(editor, "Gather",
                               {add_reshape(editor, x, {batch, rows / batch, from.back()}),
                                editor.constant(make_tensor(table, listed))},
                               {{"axis", std::int64_t{1}}});
  if (norm != nullptr) {
    Node late = *norm;
    late.inputs[0] = result;
    late.attributes["axis"] = std::int64_t{-1};
    result = editor.add_early(std::move(late));
  }
  if (std::ranges::count(is_taken, 0) == 0) return result;
  listed.push_back(1);
  const ValueId mask = editor.constant(convert(make_tensor(is_taken, listed), DType::boolean));
  const ValueId zero = editor.constant(zeros(editor.graph()[result].dtype.value(), {}));
  return add_or_fold(editor, "Where", {mask, result, zero});
}

void gather_rows_of(Editor& editor, Node& node, ValueId first_new) {
  const ValueId result = node.outputs[0];
  const auto has_reader = [&](auto test) {
    return std::ranges::any_of(editor.uses().consumers(result),
                               [&](int index) { return test(editor.node(index)); });
  };
  const auto is_other = [&](const Node& next) {
    return !moves_rows(editor, next, next.outputs[0]);
  };
  if (node.outputs.size() != 1 || !moves_rows(editor, node, result) ||
      (!editor.uses().is_output(result) && !has_reader(is_other))) {
    return;
  }
  RowMoves moves(editor, node, first_new);
  const ValueId source = moves.source();
  if (source == kNoValue || sizes_of(editor, source).back() < kNarrowestRow ||
      element_count(moves.shape_in_rows(source)) > INT32_MAX ||
      !moves.has_node([&](const Node& move) { return !only_reshapes(editor, move); })) {
    return;
  }
  // Beside a norm or a MatMul, the last axis holds features. Elsewhere it may not be the innermost.
  const Node* norm = norm_before(editor, moves);
  const bool spares_copies = moves.has_node([](const Node& move) {
    return move.is("Concat");
  }) && has_reader([&](const Node& next) { return next.is("MatMul") && next.inputs[0] == result; });
  if (norm == nullptr && !spares_copies && !feeds_norm(editor, result)) return;
  const Shape shape = moves.shape_in_rows(result);
  if (is_strided(moves.table_of(result), shape)) return;
  const ValueId gathered = add_row_gather(editor, norm != nullptr ? norm->inputs[0] : source,
                                          moves.table_of(result), shape, norm);
  replace_with(editor, add_reshape(editor, gathered, sizes_of(editor, result)));
}

void gather_moved_rows(Graph& graph) {
  const auto first_new = static_cast<ValueId>(graph.values.size());
  Editor::run(graph, [&](Editor& editor, Node& node) { gather_rows_of(editor, node, first_new); });
}

const RegisterPass kGatherMovedRows({"gather_moved_rows", PassStage::gpu_sized, gather_moved_rows,
                                     "gather-rows"});

}  // namespace
}  // namespace foveal
