#pragma once

#include <optional>

#include "graph/ops/shape_rules.h"

// The values of OpInfo::shape, and what they share.
namespace foveal::rules {

using Ints = std::vector<std::int64_t>;

/// The shape of the first output. The first input is never null.
using ShapeOf = std::optional<Shape>(const Node& node, Operands inputs);
/// Sets what a rule's `shape` and `dtype` do not.
using Finish = void(const Node& node, Operands inputs, std::span<Value> outputs);

struct Rule {
  ShapeOf* shape = nullptr;
  std::optional<DType> dtype;
  Finish* finish = nullptr;
  /// The input whose type the result has, without a `dtype`.
  std::size_t typed_like = 0;
};

// shape_rules.cpp
ShapeOf broadcast, list_of_sizes, reduce, same_shape;
Finish with_cast_type, with_indices;
// layers.cpp
ShapeOf conv, gemm, pool, resize, softmax, spectrogram;
Finish with_statistics;
// movement.cpp
ShapeOf concat, constant_of_shape, expand, flatten, pad, range, reshape, squeeze, transpose,
    unsqueeze;
Finish into_parts, with_value_type;
// selection.cpp
ShapeOf compress, gather, gather_nd, non_zero, one_hot, scatter_elements, selected_boxes, slice,
    top_k;

bool is_known(const Shape& shape);
/// Both are known, and not equal.
bool differ(std::int64_t a, std::int64_t b);
/// Maps kUnknownSize to -1, and throws InvalidInput for any other negative size.
std::int64_t checked_size(std::int64_t size);
/// The sizes that an input lists, with kUnknownSize for those that only a run gives.
std::optional<Ints> listed_sizes(Operands inputs, std::size_t index);
/// The same as a shape.
std::optional<Shape> listed_shape(Operands inputs, std::size_t index);

}  // namespace foveal::rules
