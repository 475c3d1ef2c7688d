#include <algorithm>

#include "graph/pass.h"
#include "graph/passes/canonicalize.h"
#include "graph/passes/passes.h"
#include "graph/propagate.h"

namespace foveal {
namespace {

/// Hides the inputs' sizes from the passes, so that what they do holds for every shape, and
/// afterwards restores what the model declares.
template <class Passes>
void with_any_sizes(Graph& graph, Passes passes) {
  std::vector<std::pair<ValueId, std::optional<Shape>>> declared;
  for (const auto* ids : {&graph.inputs, &graph.outputs}) {
    for (const ValueId id : *ids) declared.emplace_back(id, graph[id].shape);
  }
  for (const ValueId id : graph.inputs) {
    if (auto& shape = graph[id].shape) std::ranges::fill(*shape, -1);
  }
  passes();
  for (Value& value : graph.values) {
    if (!value.constant) value.shape.reset();
  }
  for (auto& [id, shape] : declared) {
    if (!graph[id].constant) graph[id].shape = std::move(shape);
  }
}

void dequantize_any_sizes(Graph& graph, const Evaluator& evaluate) {
  propagate(graph, evaluate);  // The passes match on constants, types and ranks.
  drop_no_ops(graph);
  expand_quantized_ops(graph);  // Leaves the pairs that the static pass removes.
  undo_static_quantization(graph);
  undo_dynamic_quantization(graph);
  expand_integer_products(graph);  // Those that are left.
  propagate(graph, evaluate);      // Computes the float weights.
}

}  // namespace

bool is_quantized(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return node.op.ends_with("QuantizeLinear") || node.op.starts_with("QLinear");
  });
}

void dequantize(Graph& graph, const Evaluator& evaluate) {
  with_any_sizes(graph, [&] { dequantize_any_sizes(graph, evaluate); });
}

void simplify(Graph& graph, const Evaluator& evaluate, const Optimizations& enabled) {
  with_any_sizes(graph, [&] {
    dequantize_any_sizes(graph, evaluate);
    merge_duplicates(graph);  // Before the patterns, which look for one value read twice.
    run_passes(PassStage::fold, graph, {enabled});
    expand_batch_norm(graph);
    run_passes(PassStage::fuse, graph, {enabled});
    rejoin_splits(graph);
  });
}

}  // namespace foveal
