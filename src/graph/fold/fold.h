#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/ops/shape_rules.h"

// Constant folding: the values of OpInfo::folder, and what they share.
namespace foveal::folding {

/// A node whose inputs are constants, with its outputs as inference gives them.
struct Call {
  const Node& node;
  Operands inputs;
  std::span<const Value> outputs;

  const Tensor& input(std::size_t index) const;
  /// Of the first output.
  DType dtype() const { return outputs[0].dtype.value(); }
  const Shape& shape() const { return outputs[0].shape.value(); }
};

/// Returns no tensors for a case that it leaves to the Evaluator.
using Folder = std::vector<Tensor>(const Call& call);

// arithmetic.cpp
Folder cast, clip, elementwise, range, reduce;
// movement.cpp
Folder concat, constant_of_shape, expand, gather, non_zero, reshape, slice, split, tile, transpose,
    where;

/// evaluate_quickly(), for a caller that has inferred the outputs.
std::optional<std::vector<Tensor>> evaluate(const Call& call);

/// Shares the tensor's memory if it has as many elements already.
Tensor broadcast_to(const Tensor& tensor, const Shape& shape);
Tensor transposed(const Tensor& tensor, std::span<const std::int64_t> order);

/// The sizes that a Shape node gives for an input of this shape.
Shape sizes_taken(const Node& node, const Shape& shape);

}  // namespace foveal::folding
