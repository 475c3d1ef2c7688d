#include "graph/passes/attention_mask.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>
#include <vector>

#include "core/convert.h"
#include "core/shape.h"
#include "graph/ops/op_info.h"
#include "graph/passes/sized.h"
#include "graph/passes/view_chain.h"
#include "graph/propagate.h"

namespace foveal {
namespace {

/// Exporters spell a mask in fewer nodes than this. Further back lies the network itself.
constexpr int kMaskDepth = 12;

/// For a value that broadcasts to `from`, the smallest that broadcasts to `to`, its reshaped form.
ValueId regroup(Editor& editor, ValueId id, const Shape& from, const Shape& to) {
  Shape before = padded_to_rank(sizes_of(editor, id), from.size());
  Shape after(to.size(), 1);
  const Shape from_strides = row_major_strides(from);
  const Shape to_strides = row_major_strides(to);
  // Two axes that share a factor are either both whole or both broadcast.
  for (std::size_t round = 0; round < from.size(); ++round) {
    for (std::size_t i = 0; i < from.size(); ++i) {
      for (std::size_t j = 0; j < to.size(); ++j) {
        const bool overlap = std::max(from_strides[i], to_strides[j]) <
                             std::min(from_strides[i] * from[i], to_strides[j] * to[j]);
        if (!overlap || (before[i] == 1 && after[j] == 1)) continue;
        before[i] = from[i];
        after[j] = to[j];
      }
    }
  }
  return add_reshape(editor, add_expand(editor, id, before), after);
}

/// The constant with a size of 1 on each axis along which it only repeats.
ValueId without_repeats(Editor& editor, ValueId id) {
  Tensor tensor = *editor.graph().constant(id);
  const std::int64_t size = tensor.size();
  for (std::size_t axis = 0; axis < tensor.shape().size(); ++axis) {
    Shape shape = tensor.shape();
    const std::size_t slice = row_major_strides(shape)[axis] * size_of(tensor.dtype());
    const std::size_t block = slice * shape[axis];
    const auto* bytes = static_cast<const char*>(tensor.data());
    bool repeats = shape[axis] > 1;
    for (std::size_t at = 0; repeats && at < tensor.bytes(); at += block) {
      repeats = std::memcmp(bytes + at, bytes + at + slice, block - slice) == 0;
    }
    if (!repeats) continue;
    shape[axis] = 1;
    const Tensor smaller(tensor.dtype(), shape);
    for (std::size_t at = 0; at < smaller.bytes() / slice; ++at) {
      std::memcpy(static_cast<char*>(smaller.data()) + at * slice, bytes + at * block, slice);
    }
    tensor = smaller;
  }
  return tensor.size() == size ? id : editor.constant(tensor);
}

/// A value that broadcasts to `id` and equals it, computed before any Expand instead of after.
ValueId unexpanded(Editor& editor, ValueId id, int depth = kMaskDepth) {
  if (!is_sized(editor, id)) return id;
  if (editor.graph().constant(id) != nullptr) return without_repeats(editor, id);
  const Node* producer = editor.producer(id);
  if (producer == nullptr || depth == 0) return id;
  Node node = *producer;
  const auto inner = [&](ValueId input) {
    return input == kNoValue
               ? input
               : editor.once(input, [&] { return unexpanded(editor, input, depth - 1); });
  };
  if (node.is("Expand")) return inner(node.inputs[0]);
  if (node.is("ConstantOfShape")) {
    return editor.constant(node.has("value") ? node.get_tensor("value").reshaped({})
                                             : zeros(DType::f32, {}));
  }
  const bool reshapes = only_reshapes(editor, node);
  if (!reshapes &&
      (op_info(node).kind != OpKind::elementwise || node.outputs.size() != 1 || is_random(node))) {
    return id;
  }
  const std::vector<ValueId> inputs = node.inputs;
  std::transform(inputs.begin(), reshapes ? inputs.begin() + 1 : inputs.end(), node.inputs.begin(),
                 inner);
  // Specializing leaves a large broadcast of constants to be computed in every run.
  const bool is_constant = std::ranges::all_of(
      node.inputs, [&](ValueId input) { return editor.graph().constant(input) != nullptr; });
  if (node.inputs == inputs && !is_constant) return id;
  if (!reshapes) return add_or_fold(editor, std::move(node));
  return regroup(editor, node.inputs[0], sizes_of(editor, inputs[0]), sizes_of(editor, id));
}

/// As align_with_scores(). With `may_repeat`, the first axis may only divide the batch.
ValueId align(Editor& editor, const ScoreOperand& operand, Shape scores, bool may_repeat) {
  ValueId id = unexpanded(editor, operand.value);
  id = add_reshape(editor, id, padded_to_rank(sizes_of(editor, id), operand.shape.size()));
  id = add_transpose(editor, id, operand.perm);
  const Shape own = sizes_of(editor, id);
  Shape shape = permuted(operand.shape, operand.perm);
  for (std::size_t axis = 0; may_repeat && axis < own.size(); ++axis) {
    if (own[axis] > 1 || scores[0] % shape[axis] != 0) break;
    scores[0] /= shape[axis];
    shape[axis] = 1;
  }
  return regroup(editor, id, shape, scores);
}

std::vector<ValueId> align_all(Editor& editor, std::span<const MaskTerm> terms, const Shape& scores,
                               bool may_repeat) {
  std::vector<ValueId> aligned;
  std::set<std::int64_t> periods;
  for (const MaskTerm& term : terms) {
    aligned.push_back(align(editor, term.operand, scores, may_repeat));
    periods.insert(sizes_of(editor, aligned.back())[0]);
  }
  periods.erase(1);
  return periods.size() > 1 ? align_all(editor, terms, scores, false) : aligned;
}

/// It comes from an input, a logarithm, or a constant that is infinite or can add up to that.
bool may_be_infinite(const Editor& editor, ValueId id, std::set<ValueId>& seen) {
  if (id == kNoValue || !is_float(editor.graph()[id].dtype.value_or(DType::f32)) ||
      !seen.insert(id).second) {
    return false;
  }
  if (const Tensor* tensor = editor.graph().constant(id)) {
    return std::ranges::any_of(to_vector<float>(*tensor),
                               [](float x) { return std::abs(x) > 1e38F; });
  }
  const Node* node = editor.producer(id);
  if (node == nullptr || node->is("Log") || node->is("ConstantOfShape")) return true;
  return op_info(*node).kind != OpKind::product &&
         std::ranges::any_of(node->inputs,
                             [&](ValueId input) { return may_be_infinite(editor, input, seen); });
}

}  // namespace

ValueId align_with_scores(Editor& editor, const ScoreOperand& operand, const Shape& scores) {
  return align(editor, operand, scores, false);
}

ValueId add_attention_mask(Editor& editor, std::span<const MaskTerm> terms, const Shape& scores,
                           bool is_guarded) {
  const std::vector<ValueId> aligned = align_all(editor, terms, scores, true);
  ValueId mask = kNoValue;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    const MaskTerm& term = terms[i];
    if (term.fill) {
      std::vector inputs{aligned[i],
                         editor.number(std::min(*term.fill * term.factor, kAbsorbingFill)),
                         mask == kNoValue ? editor.number(0) : mask};
      if (term.inverted) std::swap(inputs[1], inputs[2]);
      mask = add_or_fold(editor, "Where", inputs);
      continue;
    }
    ValueId added = add_cast(editor, aligned[i], DType::f32);
    if (term.factor != 1) added = add_or_fold(editor, "Mul", {added, editor.number(term.factor)});
    mask = mask == kNoValue ? added : add_or_fold(editor, "Add", {mask, added});
  }
  if (editor.graph().constant(mask) != nullptr) mask = without_repeats(editor, mask);
  if (mask == kNoValue || editor.scalar(mask) == 0.0) return kNoValue;

  if (std::set<ValueId> seen; !is_guarded && may_be_infinite(editor, mask, seen)) {
    const ValueId peak = add_or_fold(editor, "ReduceMax", {mask}, {{"axes", Shape{3}}});
    mask = add_or_fold(editor, "Add", {mask, add_or_fold(editor, "Mul", {peak, editor.number(0)})});
  }
  // A mask's last axis does not broadcast: a short one hides the remaining keys.
  Shape shape = sizes_of(editor, mask);
  shape.back() = scores.back();
  return add_expand(editor, mask, shape);
}

}  // namespace foveal
