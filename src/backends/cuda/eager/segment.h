#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/cuda/precision.h"
#include "backends/cuda/runtime/queue.h"

namespace foveal::cuda {

/// The nodes of a specialized graph that cannot be planned ahead: those whose sizes depend on the
/// data, If and Loop, and all that follows from them. They run after everything else.
struct EagerSegment {
  std::shared_ptr<const Graph> graph;
  PrecisionPlan precisions;
  /// For planning its subgraphs.
  Options options;
  /// Indices into graph->nodes, in order.
  std::vector<int> nodes;
  /// The values, other than constants, that these nodes read and do not make.
  std::vector<ValueId> inputs;
  /// The graph's outputs that they make.
  std::vector<ValueId> outputs;
};

/// Runs eager segments, one node at a time, on one queue. It lives as long as its context and sees
/// the eager segments of many input shapes. The queue is idle when it is destroyed.
class EagerRunner {
 public:
  virtual ~EagerRunner() = default;

  /// Inside a Queue::Scope. `inputs` are resident views that match `eager_segment->inputs`. Returns
  /// resident or constant views, of any strides and float type, that match
  /// `eager_segment->outputs`.
  virtual std::vector<View> run(const std::shared_ptr<const EagerSegment>& eager_segment,
                                std::span<const View> inputs) = 0;
};

std::unique_ptr<EagerRunner> make_eager_runner(Queue& queue);

/// Adds the eager segment's steps, and the nodes that are known to fall back to the CPU, to
/// `report`.
void describe(const EagerSegment& eager_segment, PlanReport& report);

}  // namespace foveal::cuda
