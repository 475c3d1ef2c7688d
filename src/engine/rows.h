#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace foveal {

/// Whether a graph's first axis can be cut up and padded without changing any result.
struct RowAnalysis {
  /// Why it cannot, such as the node that mixes rows. Empty if it provably can.
  std::string obstacle;
  /// Without an obstacle, the outputs for no rows.
  std::vector<Tensor> empty_outputs;
  /// The fewest rows that a pass may have. 2 if the graph treats a single row in another way, as a
  /// Squeeze without axes does.
  std::int64_t least_rows = 1;
};

/// `shapes`, with the first axis of each `batched` input set to `rows`.
std::vector<Shape> with_rows(std::span<const Shape> shapes, const std::vector<bool>& batched,
                             std::int64_t rows);

/// Follows the rows of the `batched` inputs through a graph that takes `fixed` of them, or any
/// number if that is 0. Operators that it does not know count as obstacles.
RowAnalysis analyze_rows(const Graph& graph, std::span<const Shape> shapes,
                         const std::vector<bool>& batched, std::int64_t fixed);

}  // namespace foveal
