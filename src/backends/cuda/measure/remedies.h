#pragma once

#include <span>
#include <utility>
#include <vector>

#include "backends/cuda/measure/probe.h"

namespace foveal::cuda {

/// One way to do without some sites' rounding.
struct Move {
  RaisedLayer layer;
  /// By index.
  std::vector<int> sites;
  /// An estimate of the time that it adds, in operations of the tensor cores.
  double cost = 0;
  /// Cheaper moves can hold its sites as two halves, so it only mends what that still rounds.
  bool is_last_resort = false;

  /// Moves of one kind are alike in what they gain for their cost.
  auto kind() const { return std::pair(layer.remedy, is_last_resort); }
};

/// The multiplications and additions of a convolution or product, or 0.
double operations_of(const Graph& graph, const Node& node);

/// The moves that `plan` leaves open: by kind, and then in the graph's order.
std::vector<Move> open_moves(const Graph& graph, const Probe& probe, const PrecisionPlan& plan,
                             const Optimizations& enabled);

/// The layers with a site that rounds numbers over `limit`. `peaks` is by site.
std::vector<RaisedLayer> layers_out_of_range(const Graph& graph, const Probe& probe,
                                             const PrecisionPlan& plan,
                                             std::span<const float> peaks, float limit);

/// The layers whose results reach an output with no product on the way, and are too large for fp16
/// to hold a coordinate or a class id. A relative error says nothing of those.
std::vector<RaisedLayer> layers_with_coordinates(const Graph& graph, const Probe& probe,
                                                 const PrecisionPlan& plan,
                                                 std::span<const float> peaks);

/// The convolutions and products inside loops and branches, which a probe does not reach.
std::vector<RaisedLayer> nested_layers(const Graph& graph);

}  // namespace foveal::cuda
