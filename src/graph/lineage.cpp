#include "graph/lineage.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <unordered_set>

namespace foveal {
namespace {

/// The node that makes `id`, and those before it that make the new values that it reads.
std::set<int> makers_of(const Graph& graph, const Uses& uses, ValueId id, ValueId first_new) {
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

void record_successors(Graph& graph, const Predecessor& before) {
  const Uses uses(graph);
  std::unordered_set<std::string_view> remaining;
  for (const Node& node : graph.nodes) remaining.insert(node.name);
  for (const Node& old : before.nodes) {
    for (const ValueId id : old.outputs) {
      if (id == kNoValue) continue;
      const int maker = uses.producer(id);
      if (maker >= 0 && graph.nodes[maker].name == old.name) continue;
      graph.successors.emplace(graph[id].name, old.name);
      if (remaining.contains(old.name)) continue;

      const auto replaced = before.replaced.find(id);
      const ValueId now = replaced == before.replaced.end() ? id : replaced->second;
      const std::set<int> makers = makers_of(graph, uses, now, before.value_count);
      for (const int index : makers) graph.successors.emplace(old.name, graph.nodes[index].name);
      if (!makers.empty()) continue;
      // Nothing makes its result any longer, so its readers took it in.
      for (const int index : before.uses.consumers(id))
        graph.successors.emplace(old.name, before.nodes[index].name);
    }
  }
}

}  // namespace foveal
