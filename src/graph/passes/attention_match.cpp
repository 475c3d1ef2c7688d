#include "graph/passes/attention_match.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "core/shape.h"
#include "graph/passes/sized.h"
#include "graph/passes/view_chain.h"

namespace foveal {
namespace {

/// No score is as low as this, so a key that is filled with it gets a weight of exactly zero.
constexpr double kHighestFill = -1e4;

/// A place on the way back from the weights to the product, and what has been passed so far.
struct Walk {
  ValueId id;
  /// In this order of axes, the value's elements lie as [..., queries, keys].
  Shape perm;
  AttentionWeights found;
};

class WeightsMatcher {
 public:
  WeightsMatcher(const Editor& editor, const Shape& shape)
      : editor_(editor), queries_(shape[shape.size() - 2]), keys_(shape.back()) {}

  std::optional<AttentionWeights> from_weights(Walk walk) const {
    const Node* node = skip_views(walk);
    if (node != nullptr && node->is("Where") && is_guard(*node)) {
      walk.found.is_guarded = true;
      node = editor_.producer(node->inputs[2]);
    }
    if (node == nullptr || !node->is("Softmax")) return std::nullopt;
    const Shape shape = sizes_of(editor_, walk.id);
    // Before opset 13, a Softmax also covers the axes after its own.
    const bool flattens = node->opset < 13;
    const int axis = normalize_axis(node->get_int("axis", flattens ? 1 : -1), shape.size());
    if (axis != walk.perm.back() || shape[axis] != keys_ ||
        (flattens && axis + 1 != std::ssize(shape))) {
      return std::nullopt;
    }
    return from_scores(std::move(walk), node->inputs[0]);
  }

 private:
  /// Where(IsNaN(weights), 0, weights)
  bool is_guard(const Node& where) const {
    const Node* test = editor_.producer(where.inputs[0], "IsNaN");
    const ValueId weights = where.inputs[2];
    return test != nullptr && test->inputs[0] == weights &&
           editor_.scalar(where.inputs[1]) == 0.0 && editor_.is_read_once(where.inputs[0]) &&
           !editor_.uses().is_output(weights) && editor_.producer(weights, "Softmax") != nullptr &&
           editor_.uses().consumers(weights).size() == 2 &&
           editor_.graph()[weights].shape == editor_.graph()[where.outputs[0]].shape;
  }

  /// Walks back over Transposes, Reshapes and Casts. Returns the node that stops it, or null.
  const Node* skip_views(Walk& walk) const {
    while (editor_.is_read_once(walk.id) && editor_.producer(walk.id) != nullptr) {
      const Node& node = *editor_.producer(walk.id);
      if (!is_sized(editor_, node.input(0)) ||
          !is_float(editor_.graph()[walk.id].dtype.value_or(DType::i8))) {
        break;
      }
      if (node.is("Transpose")) {
        walk.perm = permuted(perm_of(node, walk.perm.size()), walk.perm);
      } else if (only_reshapes(editor_, node) && std::ranges::is_sorted(walk.perm)) {
        walk.perm = all_axes(sizes_of(editor_, node.inputs[0]).size());
        if (walk.perm.empty()) break;
      } else if (!node.is("Cast")) {
        return &node;
      }
      walk.id = node.inputs[0];
    }
    return nullptr;
  }

  std::optional<AttentionWeights> from_scores(Walk walk, ValueId scores) const {
    if (!is_sized(editor_, scores) || sizes_of(editor_, scores) != sizes_of(editor_, walk.id)) {
      return std::nullopt;
    }
    walk.id = scores;
    const Node* node = skip_views(walk);
    if (node == nullptr) return std::nullopt;
    if (const auto product = BatchedProduct::of(editor_, *node)) return finish(walk, *product);
    if (const auto scaling = scaling_of(editor_, *node)) {
      walk.found.scale *= scaling->factor;
      return from_scores(std::move(walk), scaling->input);
    }
    // Queries can take a gain only if no mask comes before it.
    if (walk.found.gain) return std::nullopt;
    const auto is_known = [&](ValueId id) { return is_sized(editor_, id); };
    if (!std::ranges::all_of(node->inputs, is_known)) return std::nullopt;
    const bool has_condition = node->is("Where");
    if (!has_condition && !node->is("Add") && !node->is("Sub") && !node->is("Mul")) {
      return std::nullopt;
    }
    for (const int side : {0, 1}) {
      const int first = has_condition ? 1 : 0;
      Walk next = walk;
      if (!pass(next, *node, side, node->inputs[first + 1 - side])) continue;
      if (auto found = from_scores(std::move(next), node->inputs[first + side])) return found;
    }
    return std::nullopt;
  }

  /// Notes what `node` does with `other` to the scores, which are its first or second choice.
  bool pass(Walk& walk, const Node& node, int side, ValueId other) const {
    AttentionWeights& found = walk.found;
    MaskTerm term{{other, sizes_of(editor_, walk.id), walk.perm}, found.scale};
    if (node.is("Mul")) {
      found.gain = term.operand;
      return true;
    }
    if (node.is("Sub")) {
      if (side == 1) return false;
      term.factor = -term.factor;
    } else if (node.is("Where")) {
      term.operand.value = node.inputs[0];
      term.fill = editor_.scalar(other);
      term.inverted = side == 0;
      if (!term.fill || !(*term.fill * term.factor <= kHighestFill)) return false;
    }
    found.masks.insert(found.masks.begin(), std::move(term));
    return true;
  }

  std::optional<AttentionWeights> finish(const Walk& walk, const BatchedProduct& product) const {
    AttentionWeights found = walk.found;
    found.product = product;
    found.axes = permuted(product.result, walk.perm);
    const Shape shape = permuted(sizes_of(editor_, walk.id), walk.perm);
    // A moderate fill is made absorbing, which would also swallow what other masks add.
    const auto is_moderate = [](const MaskTerm& term) {
      return term.fill && *term.fill * term.factor > kAbsorbingFill;
    };
    const auto is_small = [&](const MaskTerm& term) {
      const Tensor* bias = term.fill ? nullptr : editor_.graph().constant(term.operand.value);
      return bias != nullptr && std::ranges::all_of(to_vector<double>(*bias), [&](double x) {
               return std::abs(x * term.factor) < -kHighestFill / 10;
             });
    };
    const std::vector<MaskTerm>& masks = found.masks;
    if (std::ranges::any_of(masks, is_moderate) &&
        !std::all_of(masks.begin(), masks.end() - 1, is_small)) {
      return std::nullopt;
    }
    const std::string last = found.axes.substr(found.axes.size() - 2);
    const bool fits = std::ranges::is_permutation(last, product.free) &&
                      shape[shape.size() - 2] == queries_ && shape.back() == keys_;
    return fits ? std::optional(std::move(found)) : std::nullopt;
  }

  const Editor& editor_;
  std::int64_t queries_;
  std::int64_t keys_;
};

}  // namespace

std::optional<AttentionWeights> AttentionWeights::find(const Editor& editor, ValueId weights,
                                                       const Shape& perm) {
  const WeightsMatcher matcher(editor, permuted(sizes_of(editor, weights), perm));
  return matcher.from_weights({weights, perm, {}});
}

}  // namespace foveal
