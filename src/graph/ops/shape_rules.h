#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "foveal/error.h"
#include "graph/graph.h"

// The parts of inference.h.
namespace foveal {

/// What infer_node() throws for an output past limits::kTensorBytes.
class TensorTooLarge : public InvalidInput {
 public:
  using InvalidInput::InvalidInput;
};

/// A node's inputs. One that is left out is null.
using Operands = std::span<const Value* const>;

inline const Value* operand(Operands inputs, std::size_t index) {
  return index < inputs.size() ? inputs[index] : nullptr;
}

std::vector<const Graph*> subgraphs_of(const Node& node);
inline bool has_subgraphs(const Node& node) { return !subgraphs_of(node).empty(); }

/// 0 to rank - 1.
Shape all_axes(std::size_t rank);
/// The product of the sizes in front of `axis`.
std::int64_t count_before(const Shape& shape, int axis);
/// `shape` with 1s in front, as broadcasting sees it.
Shape padded_to_rank(Shape shape, std::size_t rank);
/// A Transpose's `perm`, with its default.
Shape perm_of(const Node& transpose, std::size_t rank);
/// The node's `axes` attribute, counted from 0. All of them if it names none.
Shape named_axes(const Node& node, std::size_t rank);

/// Stands for an unknown size in the target shape of Reshape, Expand, ConstantOfShape and Resize.
constexpr std::int64_t kUnknownSize = std::numeric_limits<std::int64_t>::min() + 1;

/// Nothing if the input is left out or not a constant.
std::optional<std::vector<std::int64_t>> constant_ints(Operands inputs, std::size_t index);

/// NumPy's rule, where -1 is an unknown size. Throws InvalidInput if they do not fit.
Shape broadcast_shapes(const Shape& a, const Shape& b);

struct SliceAxis {
  std::int64_t start = 0;
  std::int64_t step = 1;
  /// -1 if it is not known.
  std::int64_t count = -1;
};

/// What a Slice takes from each axis of an input of this shape.
std::vector<SliceAxis> slice_axes(const Node& node, Operands inputs, const Shape& shape);

/// Which axes a Reduce operator reduces, or nothing if that is not known.
std::optional<std::vector<bool>> reduced_axes(const Node& node, Operands inputs, std::size_t rank);

/// For the operators where libonnx gives up, checks too little or differs from ONNX Runtime, and
/// those that are inferred on every run, for which it is too slow. Returns false for the rest.
bool infer_by_rule(const Node& node, Operands inputs, std::span<Value> outputs);

/// Through the operator's schema in libonnx. Leaves `outputs` unknown if it has none.
void infer_by_schema(const Node& node, Operands inputs, std::span<Value> outputs);

/// Throws InvalidInput if inputs that must share a type do not.
void check_input_types(const Node& node, Operands inputs);

/// For a node with subgraphs. Its captures may follow its inputs.
std::vector<Value> infer_control_flow(const Node& node, Operands inputs);

}  // namespace foveal
