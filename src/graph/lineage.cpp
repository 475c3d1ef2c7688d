#include "graph/lineage.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <unordered_set>

#include "graph/ops/shape_rules.h"

namespace foveal {
namespace {

/// The node that makes `id`, and those before it that make the new values that it reads.
std::set<int> makers_of(const Graph& graph, const Uses& uses, ValueId id, std::int64_t first_new) {
  std::set<int> makers;
  for (std::vector<ValueId> open{id}; !open.empty();) {
    const int maker = uses.producer(open.back());
    open.pop_back();
    if (maker < 0 || !makers.insert(maker).second) continue;
    for (const ValueId input : graph.nodes[maker].inputs) {
      if (input >= first_new) open.push_back(input);
    }
  }
  return makers;
}

}  // namespace

std::vector<int> nodes_for(const Graph& graph, const std::string& name) {
  std::set<std::string_view> names;
  for (std::vector<const std::string*> open{&name}; !open.empty();) {
    const std::string& next = *open.back();
    open.pop_back();
    if (!names.insert(next).second) continue;
    const auto [begin, end] = graph.successors.equal_range(next);
    for (auto entry = begin; entry != end; ++entry) open.push_back(&entry->second);
  }
  const auto is_named = [&](ValueId id) { return id != kNoValue && graph[id].name == name; };
  std::vector<int> found;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    if (names.contains(node.name) || std::ranges::any_of(node.outputs, is_named))
      found.push_back(index);
  }
  return found;
}

bool has_layer(const Graph& graph, const std::string& name) {
  const auto holds = [&](const Graph* inner) { return has_layer(*inner, name); };
  const auto nests = [&](const Node& node) {
    return std::ranges::any_of(subgraphs_of(node), holds);
  };
  return !nodes_for(graph, name).empty() || std::ranges::any_of(graph.nodes, nests);
}

void record_successors(Graph& graph, const Graph& before,
                       const std::unordered_map<ValueId, ValueId>& replaced) {
  const Uses uses(graph);
  const Uses old_uses(before);
  std::unordered_set<std::string_view> remaining;
  for (const Node& node : graph.nodes) remaining.insert(node.name);
  for (const Node& old : before.nodes) {
    for (const ValueId id : old.outputs) {
      if (id == kNoValue) continue;
      const int maker = uses.producer(id);
      if (maker >= 0 && graph.nodes[maker].name == old.name) continue;
      graph.successors.emplace(graph[id].name, old.name);
      if (remaining.contains(old.name)) continue;

      const ValueId now = replaced.contains(id) ? replaced.at(id) : id;
      const std::set<int> makers = makers_of(graph, uses, now, std::ssize(before.values));
      for (const int index : makers) graph.successors.emplace(old.name, graph.nodes[index].name);
      if (!makers.empty()) continue;
      // Nothing makes its result any longer, so its readers took it in.
      for (const int index : old_uses.consumers(id))
        graph.successors.emplace(old.name, before.nodes[index].name);
    }
  }
}

}  // namespace foveal
