#include "graph/passes/editor.h"

#include <algorithm>

#include "core/convert.h"
#include "graph/passes/passes.h"

namespace foveal {

Editor::Editor(Graph& graph) : graph_(graph), uses_(graph), first_new_value_(graph.values.size()) {
  constexpr int kDefaultOpset = 13;
  const auto first = std::ranges::find(graph.nodes, "", &Node::domain);
  opset_ = first == graph.nodes.end() ? kDefaultOpset : first->opset;
}

void Editor::run(Graph& graph, const Pass& pass) {
  Editor editor(graph);
  for (Node& node : graph.nodes) {
    for (auto* ids : {&node.inputs, &node.captures}) {
      for (ValueId& id : *ids) {
        const auto source = editor.forwarded_.find(id);
        if (source != editor.forwarded_.end()) id = source->second;
      }
    }
    if (node.domain.empty()) editor.opset_ = node.opset;
    editor.current_ = &node;
    pass(editor, node);
    if (!node.outputs.empty()) editor.keep(std::move(node));
  }
  graph.nodes.assign(std::move_iterator(editor.nodes_.begin()),
                     std::move_iterator(editor.nodes_.end()));
  remove_dead_nodes(graph);
}

void Editor::keep(Node node) {
  const Node& kept = nodes_.emplace_back(std::move(node));
  for (const ValueId id : kept.outputs) {
    if (id != kNoValue) producers_[id] = &kept;
  }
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
  const Tensor* tensor = graph_.constant(id);
  if (tensor == nullptr || tensor->size() != 1) return std::nullopt;
  return to_vector<double>(*tensor)[0];
}

ValueId Editor::constant(Tensor tensor) {
  return graph_.add_constant(current_->name + "/constant", std::move(tensor));
}

ValueId Editor::ints(const std::vector<std::int64_t>& values) {
  return constant(make_tensor(values));
}

ValueId Editor::add(std::string op, std::vector<ValueId> inputs, Attributes attributes) {
  const ValueId output = graph_.add_value({.name = current_->name + "/" + op});
  keep({.op = std::move(op),
        .opset = opset_,
        .name = current_->name,
        .inputs = std::move(inputs),
        .outputs = {output},
        .attributes = std::move(attributes)});
  return output;
}

std::vector<ValueId> Editor::add_copy(Node node) {
  for (ValueId& id : node.outputs) {
    if (id != kNoValue) id = graph_.add_value({.name = current_->name + "/" + node.op});
  }
  keep(std::move(node));
  return nodes_.back().outputs;
}

ValueId Editor::once(ValueId id, const std::function<ValueId()>& make) {
  if (!made_once_.contains(id)) made_once_.emplace(id, make());
  return made_once_.at(id);
}

void Editor::become(std::string op, std::vector<ValueId> inputs, Attributes attributes) {
  *current_ = {.op = std::move(op),
               .opset = opset_,
               .name = current_->name,
               .inputs = std::move(inputs),
               .outputs = {current_->outputs[0]},
               .attributes = std::move(attributes)};
}

void Editor::forward(const std::vector<ValueId>& sources) {
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const ValueId output = current_->outputs[i];
    if (output == kNoValue) continue;
    forwarded_[output] = sources[i];
    // The graph's outputs keep their names.
    if (uses_.is_output(output)) {
      keep({.op = "Identity",
            .opset = opset_,
            .name = current_->name,
            .inputs = {sources[i]},
            .outputs = {output}});
    }
  }
  current_->outputs.clear();
}

}  // namespace foveal
