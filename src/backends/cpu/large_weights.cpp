#include <algorithm>
#include <map>

#include "backends/cpu/rewrites.h"
#include "core/limits.h"
#include "graph/ops/shape_rules.h"

namespace foveal::cpu {
namespace {

/// The rest is left for nodes and names.
constexpr std::size_t kWeightBytes = limits::kModelBytes - (std::size_t{64} << 20);

void list_sizes(const Graph& graph, std::vector<std::size_t>& sizes) {
  for (const Value& value : graph.values) {
    if (value.constant) sizes.push_back(value.constant->bytes());
  }
  for (const Node& node : graph.nodes) {
    for (const Graph* inner : subgraphs_of(node)) list_sizes(*inner, sizes);
  }
}

/// Takes the constants of `least` bytes or more out of the graph. Its subgraphs capture theirs.
std::map<ValueId, Tensor> take_constants(Graph& graph, std::size_t least) {
  for (Node& node : graph.nodes) {
    std::vector<std::shared_ptr<Graph>> subgraphs;
    for (auto& [name, attribute] : node.attributes) {
      if (auto* inner = std::get_if<std::shared_ptr<const Graph>>(&attribute)) {
        *inner = subgraphs.emplace_back(std::make_shared<Graph>(**inner));
      }
    }
    for (const auto& subgraph : subgraphs) {
      for (const auto& [id, tensor] : take_constants(*subgraph, least)) {
        node.captures.push_back(graph.add_constant("weights", tensor));
        // All subgraphs of a node have the same captures.
        for (const auto& each : subgraphs) {
          each->captures.push_back(each == subgraph ? id : each->add_value({}));
        }
      }
    }
  }
  std::map<ValueId, Tensor> taken;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    std::optional<Tensor>& constant = graph[id].constant;
    if (!constant || constant->bytes() < least) continue;
    taken.emplace(id, *constant);
    constant.reset();
  }
  return taken;
}

}  // namespace

std::vector<Tensor> feed_largest_weights(Graph& graph) {
  std::vector<std::size_t> sizes;
  list_sizes(graph, sizes);
  std::ranges::sort(sizes);
  std::size_t total = 0;
  const auto first_over =
      std::ranges::find_if(sizes, [&](std::size_t size) { return (total += size) > kWeightBytes; });
  if (first_over == sizes.end()) return {};
  std::vector<Tensor> weights;
  for (const auto& [id, tensor] : take_constants(graph, *first_over)) {
    graph.inputs.push_back(id);
    weights.push_back(tensor);
  }
  return weights;
}

}  // namespace foveal::cpu
