#pragma once

#include <vector>

#include "foveal/options.h"
#include "graph/graph.h"

namespace foveal::cuda {

/// Which tensors and layers may use fp16. Arithmetic is fp32 whatever is stored.
struct Storage {
  /// By value. Meaningless where the graph does not know the type.
  std::vector<DType> types;
  /// By node: what it multiplies in.
  std::vector<Precision> precisions;

  /// What a lowering that wishes for `wish` gets for a value of graph type `logical`.
  DType type_for(ValueId id, DType logical, std::optional<DType> wish) const;
};

/// Features are stored in fp16. Coordinates, sums and squares, a layer that cancels a large
/// constant, and whatever follows the network's last convolution or product, such as box decoding,
/// stay in fp32. Needs no shapes.
Storage choose_storage(const Graph& graph, const Options& options);

}  // namespace foveal::cuda
