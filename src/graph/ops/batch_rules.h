#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace foveal {

/// How a node's inputs run along one axis of its outputs.
struct FreeAxis {
  /// For an input that every position along the axis reads whole.
  static constexpr int kShared = -1;
  /// For each input, its axis, or kShared.
  std::vector<int> inputs;
  /// An input with a size of 1 on its axis is repeated along it.
  bool broadcasts = false;
  /// The node's settings suit the axis at its present size, but might not suit a longer one.
  bool only_at_this_size = false;
};

/// Whether the node computes each position along `axis` of its outputs from that position of its
/// inputs alone, and the same way for all, given that their sizes there are equal. Only such an
/// axis can carry a batch. Nothing if it does not, or if that is not known. The graph is static.
std::optional<FreeAxis> free_axis(const Graph& graph, const Node& node, int axis);

/// The values of OpInfo::batch. Each answers free_axis() for a family of operators.
namespace batch {

/// In batch_query.h.
struct Query;
using Rule = std::optional<FreeAxis>(const Query& query);

/// The operator may mix the positions along every axis.
Rule none;
Rule any_axis, first_axis, off_last_axis, all_off_axis, broadcasting;
Rule attention, einsum, gemm, integer_product, matrix_product;
Rule cast_like, cumulative_sum, layer_norm, quantize, reduce, softmax;
Rule expand, gather, grid_sample, pad, resize, slice, split, transpose;
/// Each index of the outputs' first axis depends only on that index of the computed inputs.
Rule per_image;

}  // namespace batch
}  // namespace foveal
