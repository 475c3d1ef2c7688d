#include "backends/cuda/rewrites/splicer.h"

#include <algorithm>

#include "graph/passes/passes.h"
#include "graph/propagate.h"

namespace foveal::cuda {

const Splicer::Added* Splicer::added_for(ValueId id) const {
  const auto found =
      std::ranges::find(added_, id, [](const Added& added) { return added.node.outputs[0]; });
  return found == added_.end() ? nullptr : &*found;
}

const Node* Splicer::producer(ValueId id) const {
  if (id < first_new_value_)
    return uses_.producer(id) < 0 ? nullptr : &graph_.nodes[uses_.producer(id)];
  const Added* added = added_for(id);
  return added != nullptr ? &added->node : nullptr;
}

ValueId Splicer::add(Node node) {
  int after = 0;
  for (const ValueId id : node.inputs) {
    if (id != kNoValue && id < first_new_value_) after = std::max(after, uses_.producer(id) + 1);
    if (const Added* added = added_for(id)) after = std::max(after, added->after);
  }
  node.outputs = {graph_.add_value({})};
  Value& value = graph_[node.outputs[0]] = infer_node(node, operands_of(graph_, node))[0];
  value.name = node.name + "/" + node.op;
  return added_.emplace_back(Added{std::move(node), after}).node.outputs[0];
}

void Splicer::finish() {
  std::ranges::stable_sort(added_, {}, &Added::after);
  std::vector<Node> nodes;
  auto next = added_.begin();
  for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
    for (; next != added_.end() && next->after == index; ++next)
      nodes.push_back(std::move(next->node));
    nodes.push_back(std::move(graph_.nodes[index]));
  }
  graph_.nodes = std::move(nodes);
  remove_dead_nodes(graph_);
}

Node concat_for(const Node& node, std::vector<ValueId> parts, int axis) {
  return {.op = "Concat",
          .opset = 13,
          .name = node.name,
          .inputs = std::move(parts),
          .outputs = node.outputs,
          .attributes = {{"axis", std::int64_t{axis}}}};
}

}  // namespace foveal::cuda
