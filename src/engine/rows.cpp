#include "engine/rows.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/cpu_backend.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/batch_axis.h"
#include "graph/inference.h"
#include "graph/ops/op_info.h"

namespace foveal {
namespace {

void require_apart(const Graph& graph, const std::vector<bool>& batched, std::int64_t rows) {
  for (const ValueId id : graph.outputs) {
    const Value& output = graph[id];
    if (!output.is_static()) fail("the size of output \"{}\" depends on the data", output.name);
    const Shape& shape = output.shape.value();
    if (shape.empty() || shape[0] != rows) {
      fail("output \"{}\" has no batch axis (its shape is {} at a batch of {})", output.name,
           shape_text(shape), rows);
    }
  }
  if (rows == 1) return;
  BatchTracker tracker(graph, batched, rows);
  for (const Node& node : graph.nodes) {
    if (!tracker.follow(node)) fail("{} may mix the rows of a batch", node.label());
  }
  for (const ValueId id : graph.outputs) {
    if (!tracker.leads(id))
      fail("the first axis of output \"{}\" is not the batch", graph[id].name);
  }
}

/// A constant that was computed from the batch size, as in x / len(x), ties each row to the rest.
void require_same_arithmetic(const Graph& small, const Graph& large) {
  if (!std::ranges::equal(small.nodes, large.nodes, {}, &Node::op, &Node::op)) {
    fail("the model runs other operators at other batch sizes");
  }
  for (std::size_t n = 0; n < small.nodes.size(); ++n) {
    const Node& node = small.nodes[n];
    const OpInfo& info = op_info(node);
    const bool takes_sizes = info.takes_shape || info.repeats || node.is("Slice");
    for (std::size_t i = 0; i < node.inputs.size() && !takes_sizes; ++i) {
      const Tensor* a = small.constant(node.inputs[i]);
      const Tensor* b = large.constant(large.nodes[n].input(i));
      if (a == nullptr || b == nullptr || a->data() == b->data() || a->size() == 0) continue;
      // A constant that is repeated for each row grows with the batch, but starts the same.
      const std::size_t bytes = a->shape() == b->shape() ? a->bytes() : size_of(a->dtype());
      if (b->bytes() < bytes || std::memcmp(a->data(), b->data(), bytes) != 0) {
        fail("{} computes with the batch size", node.label());
      }
    }
  }
  for (std::size_t i = 0; i < small.outputs.size(); ++i) {
    const Shape& a = small[small.outputs[i]].shape.value();
    const Shape& b = large[large.outputs[i]].shape.value();
    if (!std::equal(a.begin() + 1, a.end(), b.begin() + 1, b.end())) {
      fail("the rows of output \"{}\" grow with the batch", small[small.outputs[i]].name);
    }
  }
}

}  // namespace

std::vector<Shape> with_rows(std::span<const Shape> shapes, const std::vector<bool>& batched,
                             std::int64_t rows) {
  std::vector<Shape> result(shapes.begin(), shapes.end());
  for (std::size_t i = 0; i < result.size(); ++i) {
    if (batched[i]) result[i][0] = rows;
  }
  return result;
}

RowAnalysis analyze_rows(const Graph& graph, std::span<const Shape> shapes,
                         const std::vector<bool>& batched, std::int64_t fixed) {
  const auto checked_at = [&](std::int64_t rows) {
    Graph specialized = specialize(graph, with_rows(shapes, batched, rows), cpu::evaluate);
    require_apart(specialized, batched, rows);
    return specialized;
  };
  try {
    const Graph small = checked_at(fixed > 0 ? fixed : 2);
    if (fixed == 0) require_same_arithmetic(small, checked_at(3));
    RowAnalysis analysis;
    for (const ValueId id : small.outputs) {
      Shape shape = small[id].shape.value();
      shape[0] = 0;
      analysis.empty_outputs.emplace_back(small[id].dtype.value(), std::move(shape));
    }
    return analysis;
  } catch (const InvalidInput& error) {
    return {error.what()};
  }
}

}  // namespace foveal
