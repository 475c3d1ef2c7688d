#include <algorithm>

#include "core/error.h"
#include "core/limits.h"
#include "graph/propagate.h"

namespace foveal {
namespace {

/// What holds for a value that may be either.
Value join(const Value& a, const Value& b) {
  Value joined{.dtype = a.dtype ? a.dtype : b.dtype};
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) return joined;
  Shape& shape = joined.shape.emplace(*a.shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != (*b.shape)[axis]) shape[axis] = -1;
  }
  return joined;
}

Graph with_captures(const Node& node, std::string_view attribute, Operands inputs) {
  Graph graph = node.get_graph(attribute);
  for (std::size_t i = 0; i < graph.captures.size(); ++i) {
    const Value* outer = operand(inputs, node.inputs.size() + i);
    if (outer == nullptr) continue;
    Value& local = graph[graph.captures[i]];
    local = {.name = local.name,
             .dtype = outer->dtype,
             .shape = outer->shape,
             .constant = outer->constant};
  }
  return graph;
}

/// A subgraph that does not fit its inputs is an error only if it runs.
bool try_propagate(Graph& graph, const Evaluator& evaluate) {
  try {
    propagate(graph, evaluate);
    return true;
  } catch (const InvalidInput&) {
    return false;
  }
}

/// The declared types of the subgraph's last `count` outputs.
std::vector<Value> declared_outputs(const Graph& graph, std::size_t count) {
  std::vector<Value> outputs;
  for (const ValueId id : std::span(graph.outputs).last(count)) {
    outputs.push_back({.dtype = graph[id].dtype});
  }
  return outputs;
}

std::vector<Value> propagate_into_if(Node& node, Operands inputs, const Evaluator& evaluate) {
  std::vector<Value> outputs;
  for (const char* name : {"then_branch", "else_branch"}) {
    Graph branch = with_captures(node, name, inputs);
    if (branch.outputs.size() != node.outputs.size() || !branch.inputs.empty()) {
      fail("{}: its {} does not match its inputs and outputs", node.label(), name);
    }
    std::vector<Value> results = declared_outputs(branch, node.outputs.size());
    if (try_propagate(branch, evaluate)) {
      for (std::size_t i = 0; i < results.size(); ++i) results[i] = branch[branch.outputs[i]];
      node.attributes[name] = std::make_shared<const Graph>(std::move(branch));
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) results[i] = join(outputs[i], results[i]);
    outputs = std::move(results);
  }
  return outputs;
}

std::vector<Value> propagate_into_loop(Node& node, Operands inputs, const Evaluator& evaluate) {
  Graph start = with_captures(node, "body", inputs);
  const std::size_t count = std::max<std::size_t>(node.inputs.size(), 2) - 2;
  if (start.inputs.size() != count + 2 || start.outputs.size() != node.outputs.size() + 1 ||
      node.outputs.size() < count) {
    fail("{}: its body does not match its inputs and outputs", node.label());
  }
  const auto trips = constant_ints(inputs, 0);
  if (trips && trips->size() == 1 && trips->front() > limits::kLoopTrips &&
      node.input(1) == kNoValue) {
    fail("{} runs past the limit of {} trips", node.label(), limits::kLoopTrips);
  }

  std::vector<Value> outputs = declared_outputs(start, node.outputs.size());
  std::vector<Value> carried;
  for (std::size_t i = 0; i < count; ++i) {
    const Value* first = operand(inputs, i + 2);
    carried.push_back(first == nullptr ? Value{} : join(*first, *first));
  }
  // The carried shapes are widened until a trip keeps them.
  Graph body;
  for (bool settled = false; !settled;) {
    for (std::size_t i = 0; i < count; ++i) {
      Value& input = start[start.inputs[i + 2]];
      input = {
          .name = input.name, .dtype = join(carried[i], input).dtype, .shape = carried[i].shape};
    }
    body = start;
    if (!try_propagate(body, evaluate)) return outputs;
    settled = true;
    for (std::size_t i = 0; i < count; ++i) {
      Value widened = join(carried[i], body[body.outputs[i + 1]]);
      settled = settled && widened.shape == carried[i].shape;
      carried[i] = std::move(widened);
    }
  }
  std::ranges::copy(carried, outputs.begin());
  for (std::size_t i = count; i < outputs.size(); ++i) {
    const Value& row = body[body.outputs[i + 1]];
    outputs[i] = join(row, row);
    if (auto& shape = outputs[i].shape) shape->insert(shape->begin(), -1);
  }
  node.attributes["body"] = std::make_shared<const Graph>(std::move(body));
  return outputs;
}

}  // namespace

std::vector<Value> propagate_into(Node& node, Operands inputs, const Evaluator& evaluate) {
  if (node.is("If")) return propagate_into_if(node, inputs, evaluate);
  if (node.is("Loop")) return propagate_into_loop(node, inputs, evaluate);
  if (node.is("Scan") && node.get_graph("body").outputs.size() == node.outputs.size()) {
    return declared_outputs(node.get_graph("body"), node.outputs.size());
  }
  return std::vector<Value>(node.outputs.size());
}

std::vector<Value> infer_control_flow(const Node& node, Operands inputs) {
  Node copy = node;
  return propagate_into(copy, inputs, {});
}

}  // namespace foveal
