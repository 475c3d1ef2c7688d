#include "engine/rows.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <string_view>

#include "backends/cpu/cpu_backend.h"
#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/batch_axis.h"
#include "graph/inference.h"
#include "graph/ops/op_info.h"
#include "graph/propagate.h"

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

/// From a batch of 2 to one of 3, one axis grows in proportion and the others stay.
bool grows_with_rows(const Value& small, const Value& large) {
  if (!small.shape || !large.shape) return false;
  const Shape& from = *small.shape;
  const Shape& to = *large.shape;
  const auto [a, b] = std::ranges::mismatch(from, to);
  return a != from.end() && b != to.end() && *a * 3 == *b * 2 &&
         std::equal(a + 1, from.end(), b + 1, to.end());
}

/// A Slice's ends differ only on an axis that itself grows, as in x[:len(x)].
bool ends_follow_rows(const Node& slice, Operands small, Operands large) {
  const Shape from = constant_ints(small, 2).value();
  const Shape to = constant_ints(large, 2).value();
  const std::optional<Shape> axes = setting_ints(slice, small, "axes");
  const std::optional<Shape>& a = small[0]->shape;
  const std::optional<Shape>& b = large[0]->shape;
  if (!axes || !a || !b || a->size() != b->size() || from.size() != to.size()) return false;
  for (std::int64_t i = 0; i < std::ssize(from); ++i) {
    const int axis = normalize_axis(axes->empty() ? i : (*axes)[i], a->size());
    if (from[i] != to[i] && (*a)[axis] == (*b)[axis]) return false;
  }
  return true;
}

/// Operand `index` is a constant that was computed from the batch size, as in x / len(x). A list of
/// sizes may be: what it does shows in the shape of the node's result.
bool holds_batch_size(const Node& node, Operands small, Operands large, std::size_t index) {
  if (small[index] == nullptr || operand(large, index) == nullptr) return false;
  const std::optional<Tensor>& a = small[index]->constant;
  const std::optional<Tensor>& b = large[index]->constant;
  if (!a || !b || a->data() == b->data() || a->size() == 0) return false;
  // A constant that is repeated for each row grows with the batch, but starts the same.
  const std::size_t bytes = a->shape() == b->shape() ? a->bytes() : size_of(a->dtype());
  if (b->bytes() >= bytes && std::memcmp(a->data(), b->data(), bytes) == 0) return false;
  if (node.is("Slice") && index == 2) return !ends_follow_rows(node, small, large);
  const bool takes_sizes = op_info(node).takes_shape || op_info(node).repeats;
  return !takes_sizes || index + 1 != node.inputs.size() || is_float(a->dtype());
}

/// Compares the graph at two batch sizes. Arithmetic with that size ties each row to the rest.
void require_same_arithmetic(const Graph& small, const Graph& large) {
  if (!std::ranges::equal(small.nodes, large.nodes, {}, &Node::op, &Node::op)) {
    fail("the model runs other operators at other batch sizes");
  }
  const auto same_shape = [&](ValueId a, ValueId b) {
    return a == kNoValue || small[a].shape == large[b].shape;
  };
  const auto grows = [&](ValueId a, ValueId b) {
    return a == kNoValue || grows_with_rows(small[a], large[b]);
  };
  for (std::size_t n = 0; n < small.nodes.size(); ++n) {
    const Node& node = small.nodes[n];
    const Node& twin = large.nodes[n];
    const bool stays = std::ranges::equal(node.inputs, twin.inputs, same_shape) &&
                       std::ranges::equal(node.outputs, twin.outputs, same_shape);
    bool is_apart = stays || std::ranges::equal(node.outputs, twin.outputs, grows);
    const std::vector<const Value*> few = operands_of(small, node);
    const std::vector<const Value*> many = operands_of(large, twin);
    for (std::size_t i = 0; is_apart && i < few.size(); ++i) {
      is_apart = !holds_batch_size(node, few, many, i);
    }
    if (!is_apart) fail("{} computes with the batch size", node.label());
  }
}

/// From a batch of 1 to one of 2, at most one axis changes, and that one doubles.
bool at_most_doubles(const Shape& from, const Shape& to) {
  if (from.size() != to.size()) return false;
  const auto [a, b] = std::ranges::mismatch(from, to);
  return a == from.end() || (*a * 2 == *b && std::equal(a + 1, from.end(), b + 1));
}

/// With a single row the graph is valid, and its values have the axes that they have in `two_rows`
/// wherever that matters.
bool keeps_axes(const Graph& graph, std::span<const Shape> one_row, const Graph& two_rows) {
  std::map<std::string_view, const Shape*> shapes;
  for (const Value& value : two_rows.values) {
    if (value.shape && !value.constant) shapes[value.name] = &*value.shape;
  }
  try {
    const Graph single = specialize(graph, one_row, cpu::evaluate);
    const auto is_alike = [&](ValueId id) {
      if (id == kNoValue) return true;
      const std::optional<Shape>& shape = single[id].shape;
      const auto twin = shapes.find(single[id].name);
      return !shape || twin == shapes.end() || at_most_doubles(*shape, *twin->second);
    };
    const auto is_unaffected = [&](const Node& node) {
      return node.is("Reshape") || op_info(node).kind == OpKind::elementwise ||
             std::ranges::all_of(node.inputs, is_alike);
    };
    return std::ranges::all_of(single.nodes, is_unaffected) &&
           std::ranges::all_of(single.outputs, is_alike);
  } catch (const InvalidInput&) {
    return false;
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
    if (fixed == 0 && !keeps_axes(graph, with_rows(shapes, batched, 1), small))
      analysis.least_rows = 2;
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
