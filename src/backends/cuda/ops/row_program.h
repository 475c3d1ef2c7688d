// A layer norm or RMS norm that holds each row in registers, with the work before and after it.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "backends/cuda/expression.h"

namespace foveal::cuda {

/// The switch for --disable.
constexpr std::string_view kRegisterNorms = "register-norms";

struct RowNorm {
  /// A row runs along the last axis, or the last two.
  int axes = 1;
  bool centred = true;
  float epsilon = 0;
  /// With an element for each of a row's.
  Tensor scale;
  std::optional<Tensor> bias;
};

/// Nothing unless the node is such a norm, with constant weights and short enough rows. `scale` and
/// `bias` are its inputs, where they are constants.
std::optional<RowNorm> row_norm_of(const Node& node, DType dtype, const Shape& shape,
                                   const Tensor* scale, const Tensor* bias);

/// Gather with constant indices, all in range, along an axis other than the last.
struct RowGather {
  View x;
  int axis = 0;
  Tensor indices;
};

/// Each stage works on the result of the one before, which is an Expression's anchor. Only the
/// first may gather, and all norms have the same rows.
struct RowStage {
  std::variant<RowGather, Expression, RowNorm> work;
  /// Where its result is stored, if anywhere. The last stage's is.
  std::optional<View> result;
};

Kernel row_program_kernel(Lowering& op, std::vector<RowStage> stages);

}  // namespace foveal::cuda
