#include <algorithm>
#include <cmath>

#include "backends/cuda/ops/axes.h"
#include "backends/cuda/ops/matmul.h"
#include "backends/cuda/ops/reduce.h"
#include "backends/cuda/ops/softmax.h"
#include "core/error.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

/// As [batch, heads, sequence, size], which may have come as [batch, sequence, heads * size].
View by_heads(const Node& node, const View& view, std::string_view heads_attribute) {
  if (view.rank() == 4) return view;
  if (view.rank() != 3) fail("a tensor is {}, expected rank 3 or 4", shape_text(view.shape));
  const std::int64_t heads = node.get_int(heads_attribute);
  if (heads < 1 || view.shape[2] % heads != 0) {
    fail("{} is {}, which does not divide {}", heads_attribute, heads, view.shape[2]);
  }
  return move_axis(split_axis(view, 2, view.shape[2] / heads), 2, 1);
}

void mask_scores(Lowering& op, const View& scores) {
  const bool causal = op.node().get_int("is_causal", 0) != 0;
  const float softcap = op.node().get_float("softcap", 0.0F);
  if (!causal && softcap <= 0 && !op.has_input(3)) return;
  Kernel kernel("backends/cuda/ops/attention.cuh", "mask_scores");
  if (op.has_input(3)) {
    const View mask = op.input(3);
    Shape shape = scores.shape;
    if (mask.rank() > 0) shape.back() = mask.shape.back();
    kernel.reads("mask", mask.broadcast_to(shape));
  }
  op.launch(kernel.writes("scores", scores)
                .constant("kCausal", causal)
                .constant("kHasMask", op.has_input(3))
                .constant("kBooleanMask", op.has_input(3) && op.input(3).dtype == DType::boolean)
                .real("softcap", softcap)
                .cover(scores.count()));
}

void lower_attention(Lowering& op) {
  const Node& node = op.node();
  if (op.has_input(4) || op.has_input(5) || op.has_input(6) || op.has_output(1) ||
      op.has_output(2) || op.has_output(3)) {
    fail<Unsupported>("it has a key and value cache, or returns its scores");
  }
  const View q = by_heads(node, op.input(0), "q_num_heads");
  const View k = by_heads(node, op.input(1), "kv_num_heads");
  const View v = by_heads(node, op.input(2), "kv_num_heads");
  if (k.shape[0] != q.shape[0] || k.shape[3] != q.shape[3] || k.shape[1] == 0 ||
      q.shape[1] % k.shape[1] != 0 ||
      !std::equal(k.shape.begin(), k.shape.end() - 1, v.shape.begin())) {
    fail("queries {}, keys {} and values {} do not fit", shape_text(q.shape), shape_text(k.shape),
         shape_text(v.shape));
  }
  const DType wide = computed_type(q.dtype);
  if (node.get_int("softmax_precision", 1) == 11 && wide != DType::f64) {
    fail<Unsupported>("it asks for a softmax in float64");
  }

  // Several query heads may share a head of keys and values.
  const auto grouped = [&](const View& view) {
    return split_axis(view, 1, q.shape[1] / k.shape[1]);
  };
  const Shape shape{q.shape[0], q.shape[1], q.shape[2], k.shape[2]};
  const View scores = op.scratch(wide, shape);
  const View weights = op.scratch(v.dtype == DType::f16 ? DType::f16 : wide, shape);
  const float scale = node.get_float("scale", 1 / std::sqrt(static_cast<float>(q.shape[3])));
  batched_matmul(op, grouped(q), with_axis(move_axis(k, 3, 2), 2), grouped(scores), scale);
  mask_scores(op, scores);
  softmax(op, Softmax::masked, scores, trailing_axes(3, 4), weights);
  const View y = by_heads(node, op.output(0), "q_num_heads");
  batched_matmul(op, grouped(weights), with_axis(v, 2), grouped(y));
}

const RegisterOperators kOperators{
    {"Attention",
     {"is_causal", "kv_num_heads", "q_num_heads", "qk_matmul_output_mode", "scale", "softcap",
      "softmax_precision"},
     lower_attention,
     "key and value caches, the scores as an output, a float64 softmax"},
};

}  // namespace
}  // namespace foveal::cuda
