#include "graph/graph.h"

#include <algorithm>

#include "core/error.h"

namespace foveal {
namespace {

template <class T>
const T* find_attribute(const Node& node, std::string_view key, bool required) {
  const auto found = node.attributes.find(key);
  if (found == node.attributes.end()) {
    if (required) fail("{} has no attribute {}", node.label(), key);
    return nullptr;
  }
  const T* value = std::get_if<T>(&found->second);
  if (value == nullptr) fail("{}: attribute {} has the wrong type", node.label(), key);
  return value;
}

template <class T>
T attribute_or(const Node& node, std::string_view key, std::optional<T> fallback) {
  const T* value = find_attribute<T>(node, key, !fallback);
  return value != nullptr ? *value : std::move(fallback).value_or(T{});
}

}  // namespace

bool Value::is_static() const {
  return dtype && shape && std::ranges::all_of(*shape, [](std::int64_t size) { return size >= 0; });
}

std::int64_t Node::get_int(std::string_view key, std::optional<std::int64_t> fallback) const {
  return attribute_or(*this, key, fallback);
}

float Node::get_float(std::string_view key, std::optional<float> fallback) const {
  return attribute_or(*this, key, fallback);
}

std::string Node::get_string(std::string_view key, std::optional<std::string> fallback) const {
  return attribute_or(*this, key, std::move(fallback));
}

std::vector<std::int64_t> Node::get_ints(std::string_view key,
                                         std::vector<std::int64_t> fallback) const {
  return attribute_or(*this, key, std::optional(std::move(fallback)));
}

std::vector<float> Node::get_floats(std::string_view key, std::vector<float> fallback) const {
  return attribute_or(*this, key, std::optional(std::move(fallback)));
}

const Tensor& Node::get_tensor(std::string_view key) const {
  return *find_attribute<Tensor>(*this, key, true);
}

const Graph& Node::get_graph(std::string_view key) const {
  return **find_attribute<std::shared_ptr<const Graph>>(*this, key, true);
}

std::string Node::label() const { return fmt::format("node \"{}\" ({})", name, op); }

ValueId Graph::add_value(Value value) {
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size() - 1);
}

ValueId Graph::add_constant(std::string name, Tensor tensor) {
  Value value{.name = std::move(name), .dtype = tensor.dtype(), .shape = tensor.shape()};
  value.constant = std::move(tensor);
  return add_value(std::move(value));
}

const Tensor* Graph::constant(ValueId id) const {
  if (id == kNoValue) return nullptr;
  const std::optional<Tensor>& tensor = values[id].constant;
  return tensor ? &*tensor : nullptr;
}

bool Graph::has_constant_settings(const Node& node) const {
  const auto is_known = [&](ValueId id) { return id == kNoValue || constant(id) != nullptr; };
  return node.inputs.empty() || std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_known);
}

Uses::Uses(const Graph& graph)
    : producers_(graph.values.size(), -1),
      consumers_(graph.values.size()),
      is_output_(graph.values.size()) {
  for (int index = 0; index < static_cast<int>(graph.nodes.size()); ++index) {
    const Node& node = graph.nodes[index];
    for (const auto* list : {&node.inputs, &node.captures}) {
      for (const ValueId id : *list) {
        if (id == kNoValue) continue;
        std::vector<int>& readers = consumers_[id];
        if (readers.empty() || readers.back() != index) readers.push_back(index);
      }
    }
    for (const ValueId id : node.outputs) {
      if (id != kNoValue) producers_[id] = index;
    }
  }
  for (const ValueId id : graph.outputs) is_output_[id] = true;
}

int Uses::only_consumer(ValueId id) const {
  return consumers_[id].size() == 1 && !is_output_[id] ? consumers_[id][0] : -1;
}

}  // namespace foveal
