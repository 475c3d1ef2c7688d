#pragma once

#include <functional>

#include "graph/editor.h"
#include "graph/ops/shape_rules.h"

namespace foveal {

/// An Editor's pass for a graph that has not been through inference, and must stay as it is apart
/// from the nodes that the pass changes. It also enters subgraphs.
struct TypedPass {
  std::function<bool(const Node& node)> concerns;
  /// `inputs` hold what is sure of each input's type, shape and (if it is small) value.
  std::function<void(Editor& editor, Node& node, Operands inputs)> rewrite;

  void run(Graph& graph) const;
};

}  // namespace foveal
