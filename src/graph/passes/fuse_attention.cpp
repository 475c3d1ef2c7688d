// softmax(scale * q k^T + masks) v becomes Attention, which keeps its scores out of memory.

#include <algorithm>
#include <cmath>

#include "core/shape.h"
#include "graph/pass.h"
#include "graph/passes/attention_match.h"
#include "graph/passes/canonicalize.h"
#include "graph/passes/sized.h"
#include "graph/passes/view_chain.h"

namespace foveal {
namespace {

constexpr int kAttentionOpset = 23;
/// A larger or smaller factor may be what brings queries or keys into fp16's range.
constexpr double kLargestFactor = 256;

bool is_narrow_float(const Editor& editor, ValueId id) {
  const std::optional<DType> dtype = editor.graph()[id].dtype;
  return dtype == DType::f32 || dtype == DType::f16;
}

/// `id` without the moderate positive numbers that multiply it, which multiply `factor` instead.
ValueId unscaled(Editor& editor, ValueId id, double& factor) {
  const ViewChain chain = ViewChain::of(editor, id);
  const Node* node = editor.producer(chain.source);
  if (node == nullptr) return id;
  const std::optional<Scaling> scaling = scaling_of(editor, *node);
  if (!scaling) return id;
  const double whole = factor * scaling->factor;
  if (!(whole >= 1 / kLargestFactor) || whole > kLargestFactor) return id;
  factor = whole;
  return chain.replay(editor, unscaled(editor, scaling->input, factor));
}

/// How many heads an axis of [batch * heads] holds, judged by the views that made the values: a
/// factor that lies inside each position's features is the heads.
std::int64_t heads_in_batch(const Editor& editor, ValueId values, const Shape& perm) {
  const auto axes = ViewChain::of(editor, values).factors_by_axis();
  if (!axes || (*axes)[perm[0]].empty() || (*axes)[perm[1]].empty()) return 1;
  const ViewChain::Factor inner = (*axes)[perm[0]].back();
  return inner.stride < (*axes)[perm[1]].back().stride ? inner.size : 1;
}

/// `id`, whose axes `perm` orders as [batch..., length, size], as [batch, heads, length, size].
ValueId by_heads(Editor& editor, ValueId id, const Shape& perm, Shape batch, const Shape& scores) {
  id = add_transpose(editor, id, perm);
  const Shape own = sizes_of(editor, id);
  const Shape shape{scores[0], scores[1], own[own.size() - 2], own.back()};
  batch.insert(batch.end(), shape.begin() + 2, shape.end());
  return add_reshape(editor, add_expand(editor, id, batch), shape);
}

/// The sizes of the result's axes `batch`.
Shape batch_sizes(const Editor& editor, const BatchedProduct& product, const std::string& batch) {
  const auto sizes = [&](int side) {
    return permuted(sizes_of(editor, product.inputs[side]),
                    perm_between(product.terms[side], batch));
  };
  Shape shape = sizes(0);
  std::ranges::transform(shape, sizes(1), shape.begin(),
                         [](std::int64_t a, std::int64_t b) { return std::max(a, b); });
  return shape;
}

/// Tries the node in hand, `sum`, with its input number `side` as the weights.
bool fuse_weighted_sum(Editor& editor, const BatchedProduct& sum, int side) {
  const ValueId values = sum.inputs[1 - side];
  const Shape perm = perm_between(sum.terms[side], sum.batch + sum.free[side] + sum.depth);
  const auto weights = AttentionWeights::find(editor, sum.inputs[side], perm);
  if (!weights) return false;
  const BatchedProduct& product = weights->product;
  const Shape shape = permuted(sizes_of(editor, sum.inputs[side]), perm);
  const Shape batch = batch_sizes(editor, sum, sum.batch);
  double scale = weights->scale;
  if (!std::equal(batch.begin(), batch.end(), shape.begin()) || !(scale > 0) ||
      !std::ranges::all_of(std::array{product.inputs[0], values},
                           [&](ValueId id) { return is_narrow_float(editor, id); })) {
    return false;
  }

  const Shape values_perm =
      perm_between(sum.terms[1 - side], sum.batch + sum.depth + sum.free[1 - side]);
  const std::int64_t heads =
      batch.size() > 1 ? batch.back() : heads_in_batch(editor, values, values_perm);
  const Shape scores{element_count(batch) / heads, heads, shape[batch.size()], shape.back()};

  const std::string leading = weights->axes.substr(0, weights->axes.size() - 2);
  std::vector<ValueId> inputs;
  for (const char axis : weights->axes.substr(leading.size())) {
    const int factor = axis == product.free[0] ? 0 : 1;
    double own_scale = 1;
    inputs.push_back(by_heads(editor, unscaled(editor, product.inputs[factor], own_scale),
                              perm_between(product.terms[factor], leading + axis + product.depth),
                              batch_sizes(editor, product, leading), scores));
    scale *= own_scale;
  }
  inputs.push_back(by_heads(editor, values, values_perm, batch, scores));
  if (!std::isnormal(static_cast<float>(scale))) return false;

  const Graph& graph = editor.graph();
  const DType result_type = graph[values].dtype.value();
  const DType dtype = graph[inputs[0]].dtype == result_type ? result_type : DType::f32;
  for (ValueId& id : inputs) id = add_cast(editor, id, dtype);
  if (weights->gain) {
    const ValueId gain = align_with_scores(editor, *weights->gain, scores);
    if (sizes_of(editor, gain).back() != 1) return false;
    inputs[0] = add_or_fold(editor, "Mul", {inputs[0], add_cast(editor, gain, dtype)});
  }
  const ValueId mask = add_attention_mask(editor, weights->masks, scores, weights->is_guarded);
  if (mask != kNoValue) inputs.push_back(mask);

  Shape result = batch;
  result.insert(result.end(), {scores[2], sizes_of(editor, inputs[2]).back()});
  ValueId y = editor.add_early({.op = "Attention",
                                .opset = kAttentionOpset,
                                .name = editor.node(editor.index()).name,
                                .inputs = inputs,
                                .attributes = {{"scale", static_cast<float>(scale)}}});
  y = add_reshape(editor, add_cast(editor, y, result_type), result);
  const std::string axes = sum.batch + sum.free[side] + sum.free[1 - side];
  replace_with(editor, add_transpose(editor, y, perm_between(axes, sum.result)));
  return true;
}

void fuse_attention(Graph& graph) {
  bool fused = false;
  Editor::run(graph, [&](Editor& editor, Node& node) {
    const std::optional<BatchedProduct> sum = BatchedProduct::of(editor, node);
    if (sum && (fuse_weighted_sum(editor, *sum, 0) || fuse_weighted_sum(editor, *sum, 1))) {
      fused = true;
    }
  });
  // Layers that shared a mask have each made their own.
  if (fused) merge_duplicates(graph);
}

const RegisterPass kFuseAttention({"fuse_attention", PassStage::gpu_sized, fuse_attention,
                                   "fuse-attention"});

}  // namespace
}  // namespace foveal
