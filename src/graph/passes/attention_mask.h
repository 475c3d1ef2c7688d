#pragma once

#include <optional>
#include <span>

#include "graph/editor.h"

namespace foveal {

/// An operand of an elementwise node on the way from attention's first product to its softmax.
struct ScoreOperand {
  ValueId value;
  /// The scores' shape at that node, and the order of its axes that gives [..., queries, keys].
  Shape shape;
  Shape perm;
};

/// `scores + operand * factor`, or with a `fill`, `Where(operand, fill * factor, scores)`.
struct MaskTerm {
  ScoreOperand operand;
  double factor = 1;
  std::optional<double> fill;
  /// The fill is where the operand is false.
  bool inverted = false;
};

/// An added number of this size absorbs any score, so adding it is the same as filling with it.
constexpr double kAbsorbingFill = -1e30;

/// The operand as a small tensor that broadcasts to `scores`: [batch, heads, queries, keys].
ValueId align_with_scores(Editor& editor, const ScoreOperand& operand, const Shape& scores);

/// Attention's mask for `terms`, in the order in which they apply, or kNoValue if they add nothing.
/// Its first axis may only divide the batch, and then repeats along it: ONNX does not allow that,
/// but the GPU's kernels do, for windows that each have a mask.
///
/// Attention gives zeros for a query whose keys are all masked with minus infinity, as a Softmax
/// does that `is_guarded` by IsNaN. For a plain one the mask holds NaN there, to give NaN too.
ValueId add_attention_mask(Editor& editor, std::span<const MaskTerm> terms, const Shape& scores,
                           bool is_guarded);

}  // namespace foveal
