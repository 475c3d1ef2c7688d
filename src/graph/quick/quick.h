#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/shape_rules.h"

// The parts of evaluate_quickly().
namespace foveal::quick {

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
using Kernel = std::vector<Tensor> (*)(const Call& call);

/// Each is null if the operator is not of its kind.
Kernel find_movement(const Node& node);
Kernel find_arithmetic(const Node& node);

/// evaluate_quickly(), for a caller that has inferred the outputs.
std::optional<std::vector<Tensor>> evaluate(const Call& call);

/// Shares the tensor's memory if it has as many elements already.
Tensor broadcast_to(const Tensor& tensor, const Shape& shape);
Tensor transposed(const Tensor& tensor, std::span<const std::int64_t> order);

/// The sizes that a Shape node gives for an input of this shape.
Shape sizes_taken(const Node& node, const Shape& shape);

}  // namespace foveal::quick
