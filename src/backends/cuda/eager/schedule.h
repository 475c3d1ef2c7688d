#pragma once

#include <vector>

#include "backends/cuda/eager/segment.h"
#include "foveal/options.h"

namespace foveal::cuda {

struct EagerStep {
  /// One node, or a chain of elementwise nodes that may run as one kernel.
  std::vector<int> nodes;
  /// The values that it reads and does not make.
  std::vector<ValueId> inputs;
  /// The number of waits for a size that must come before it.
  int round = 0;
  /// The values that no later step needs.
  std::vector<ValueId> last_uses;
};

/// Fuses and orders the nodes. All that can run before a wait does, so that the host waits as
/// seldom as the graph allows.
std::vector<EagerStep> schedule(const EagerSegment& eager_segment, const Options& options);

/// A branch or a body as an eager segment. Its inputs are the subgraph's own, and then its
/// captures.
EagerSegment whole_of(const Graph& subgraph, const Options& options);

}  // namespace foveal::cuda
