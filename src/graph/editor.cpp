#include "graph/editor.h"

#include <algorithm>

#include "core/convert.h"
#include "graph/lineage.h"
#include "graph/passes/passes.h"
#include "graph/propagate.h"

namespace foveal {

Editor::Editor(Graph& graph)
    : GraphBuilder(graph, ""), uses_(graph), first_new_value_(graph.values.size()) {}

void Editor::run(Graph& graph, const Visitor& visit) {
  const Graph before{.values = graph.values, .nodes = graph.nodes};
  Editor editor(graph);
  for (Node& node : graph.nodes) {
    if (node.outputs.empty()) continue;
    for (auto* ids : {&node.inputs, &node.captures}) {
      for (ValueId& id : *ids) {
        const auto source = editor.forwarded_.find(id);
        if (source != editor.forwarded_.end()) id = source->second;
      }
    }
    if (node.domain.empty()) editor.use_opset(node.opset);
    editor.use_scope(node.name);
    editor.current_ = &node;
    visit(editor, node);
    editor.record_outputs(node);
  }
  editor.finish();
  record_successors(graph, before, editor.forwarded_);
}

void Editor::finish() {
  std::ranges::stable_sort(added_, {}, &Added::position);
  std::vector<Node> nodes;
  auto next = added_.begin();
  for (int index = 0; index <= std::ssize(graph().nodes); ++index) {
    for (; next != added_.end() && next->position == index; ++next) {
      nodes.push_back(std::move(next->node));
    }
    if (index < std::ssize(graph().nodes)) nodes.push_back(std::move(graph().nodes[index]));
  }
  graph().nodes = std::move(nodes);
  remove_dead_nodes(graph());
}

void Editor::record_outputs(const Node& node) {
  for (const ValueId id : node.outputs) {
    if (id != kNoValue) producers_[id] = &node;
  }
}

void Editor::insert_at(int position, Node node) {
  record_outputs(added_.emplace_back(Added{std::move(node), position}).node);
}

void Editor::insert(Node node) {
  if (node.name.empty()) node.name = current_->name;
  insert_at(index(), std::move(node));
}

void Editor::append(Node node) {
  insert_at(static_cast<int>(graph().nodes.size()), std::move(node));
}

const Node* Editor::producer(ValueId id, std::string_view op) const {
  const auto found = producers_.find(id);
  return found != producers_.end() && (op.empty() || found->second->is(op)) ? found->second
                                                                            : nullptr;
}

bool Editor::is_read_once(ValueId id) const {
  return id != kNoValue && id < first_new_value_ && uses_.only_consumer(id) >= 0;
}

bool Editor::is_unused(ValueId id) const {
  return id == kNoValue ||
         (id < first_new_value_ && uses_.consumers(id).empty() && !uses_.is_output(id));
}

std::optional<double> Editor::scalar(ValueId id) const {
  const Tensor* tensor = graph().constant(id);
  if (tensor == nullptr || tensor->size() != 1) return std::nullopt;
  return to_vector<double>(*tensor)[0];
}

ValueId Editor::add_early(Node node) {
  int position = 0;
  for (const ValueId id : node.inputs) {
    if (id != kNoValue && id < first_new_value_)
      position = std::max(position, uses_.producer(id) + 1);
    for (const Added& added : added_) {
      if (&added.node == producer(id)) position = std::max(position, added.position);
    }
  }
  const ValueId output = graph().add_value({});
  node.outputs = {output};
  graph()[output] = infer_node(node, operands_of(graph(), node))[0];
  graph()[output].name = node.name + "/" + node.op;
  insert_at(position, std::move(node));
  return output;
}

ValueId Editor::once(ValueId id, const std::function<ValueId()>& make) {
  if (!made_once_.contains(id)) made_once_.emplace(id, make());
  return made_once_.at(id);
}

void Editor::become(std::string op, std::vector<ValueId> inputs, Attributes attributes) {
  *current_ = {.op = std::move(op),
               .opset = opset(),
               .name = current_->name,
               .inputs = std::move(inputs),
               .outputs = {current_->outputs[0]},
               .attributes = std::move(attributes)};
}

void Editor::become_native(std::string op, std::vector<ValueId> inputs, Attributes attributes) {
  become(std::move(op), std::move(inputs), std::move(attributes));
  current_->domain = kNativeDomain;
  current_->opset = 1;
}

void Editor::forward(const std::vector<ValueId>& sources) {
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const ValueId output = current_->outputs[i];
    if (output == kNoValue) continue;
    forwarded_[output] = sources[i];
    // The graph's outputs keep their names.
    if (uses_.is_output(output)) {
      insert({.op = "Identity", .opset = opset(), .inputs = {sources[i]}, .outputs = {output}});
    }
  }
  current_->outputs.clear();
}

Node concat_for(const Node& node, std::vector<ValueId> parts, int axis) {
  return {.op = "Concat",
          .opset = 13,
          .name = node.name,
          .inputs = std::move(parts),
          .outputs = node.outputs,
          .attributes = {{"axis", std::int64_t{axis}}}};
}

}  // namespace foveal
