#pragma once

#include "backends/cuda/lowering.h"

namespace foveal::cuda {

/// y = scale * a b for views [..., M, K], [..., K, N] and [..., M, N] with any strides. The batch
/// axes of `a` and `b` broadcast to those of `y`. Tensor cores serve where both factors are f16
/// and the node's precision is fp16. `scale` is for floats only.
void batched_matmul(Lowering& op, View a, View b, View y, float scale = 1.0F);

}  // namespace foveal::cuda
