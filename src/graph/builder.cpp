#include "graph/builder.h"

#include <algorithm>
#include <utility>

#include "core/convert.h"

namespace foveal {
namespace {

int opset_of(const Graph& graph) {
  constexpr int kDefaultOpset = 13;
  const auto first = std::ranges::find(graph.nodes, "", &Node::domain);
  return first == graph.nodes.end() ? kDefaultOpset : first->opset;
}

}  // namespace

GraphBuilder::GraphBuilder(Graph& graph, std::string scope, Place place)
    : graph_(graph), scope_(std::move(scope)), opset_(opset_of(graph)) {
  if (place == Place::front) in_front_ = 0;
}

ValueId GraphBuilder::constant(Tensor tensor) {
  return graph_.add_constant(scope_ + "/constant", std::move(tensor));
}

ValueId GraphBuilder::ints(const std::vector<std::int64_t>& values) {
  return constant(make_tensor(values));
}

ValueId GraphBuilder::number(double value, DType dtype) {
  return constant(convert(make_tensor(std::vector{value}, {}), dtype));
}

ValueId GraphBuilder::add(std::string op, std::vector<ValueId> inputs, Attributes attributes) {
  return add_copy({.op = std::move(op),
                   .opset = opset_,
                   .inputs = std::move(inputs),
                   .outputs = std::vector<ValueId>(1),
                   .attributes = std::move(attributes)})[0];
}

std::vector<ValueId> GraphBuilder::add_native(std::string op, std::vector<ValueId> inputs,
                                              Attributes attributes, std::size_t outputs) {
  return add_copy({.op = std::move(op),
                   .domain = std::string(kNativeDomain),
                   .opset = 1,
                   .inputs = std::move(inputs),
                   .outputs = std::vector<ValueId>(outputs),
                   .attributes = std::move(attributes)});
}

std::vector<ValueId> GraphBuilder::add_copy(Node node) {
  for (ValueId& id : node.outputs) {
    if (id != kNoValue) id = graph_.add_value({.name = scope_ + "/" + node.op});
  }
  std::vector<ValueId> outputs = node.outputs;
  insert(std::move(node));
  return outputs;
}

void GraphBuilder::insert(Node node) {
  if (node.name.empty()) node.name = scope_ + "/" + node.op;
  const auto place = in_front_ ? graph_.nodes.begin() + (*in_front_)++ : graph_.nodes.end();
  graph_.nodes.insert(place, std::move(node));
}

std::vector<Node> GraphBuilder::take_nodes() {
  in_front_.reset();
  return std::exchange(graph_.nodes, {});
}

}  // namespace foveal
