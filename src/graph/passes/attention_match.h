#pragma once

#include <optional>
#include <vector>

#include "graph/passes/attention_mask.h"
#include "graph/passes/batched_product.h"

namespace foveal {

/// Finds softmax(scale * q k^T + masks), back from the weights that attention gives its values.
struct AttentionWeights {
  /// The product of queries and keys, and its result's axes in the order [..., queries, keys].
  BatchedProduct product{};
  std::string axes;
  double scale = 1;
  /// A factor of the product's result that is no single number, such as one for each head.
  std::optional<ScoreOperand> gain;
  /// In the order in which they apply.
  std::vector<MaskTerm> masks;
  /// Weights that are NaN become zero.
  bool is_guarded = false;

  /// `perm` orders the axes of `weights` as [..., queries, keys]. Nothing unless each value on the
  /// way serves only these weights.
  static std::optional<AttentionWeights> find(const Editor& editor, ValueId weights,
                                              const Shape& perm);
};

}  // namespace foveal
