#include "graph/propagate.h"

#include <algorithm>
#include <unordered_map>

#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/builder.h"
#include "graph/fold/fold.h"
#include "graph/ops/op_info.h"
#include "graph/passes/passes.h"

namespace foveal {
namespace {

/// A GPU makes a broadcast as it reads it, so a larger one is not worth storing.
constexpr std::int64_t kLargestFoldedBroadcast = 1 << 16;

class Propagator {
 public:
  Propagator(Graph& graph, const Evaluator& evaluate)
      : graph_(graph), make_(graph, ""), evaluate_(evaluate) {}

  void run() {
    remove_dead_nodes(graph_);
    for (Node& node : make_.take_nodes()) visit(std::move(node));
    remove_dead_nodes(graph_);
  }

 private:
  void visit(Node node) {
    for (auto* ids : {&node.inputs, &node.captures}) {
      for (ValueId& id : *ids) {
        if (const auto alias = aliases_.find(id); alias != aliases_.end()) id = alias->second;
      }
    }
    if (node.is("If") && graph_.constant(node.input(0)) != nullptr) return inline_branch(node);
    if (op_info(node).has_weights) {
      for (std::size_t i = 1; i < node.inputs.size(); ++i) force(node.inputs[i]);
    }

    const std::vector<const Value*> inputs = operands_of(graph_, node);
    check_input_types(node, inputs);
    const std::vector<Value> outputs =
        has_subgraphs(node) ? propagate_into(node, inputs, evaluate_) : infer(node, inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (node.outputs[i] == kNoValue) continue;
      Value& value = graph_[node.outputs[i]];
      if (outputs[i].dtype) value.dtype = outputs[i].dtype;
      value.shape = outputs[i].shape;
    }
    if (!try_fold({node, inputs, outputs})) make_.insert(std::move(node));
  }

  std::vector<Value> infer(const Node& node, std::vector<const Value*> inputs) const {
    if (op_info(node).takes_shape) {
      const auto sizes = partial_.find(node.inputs.back());
      if (sizes != partial_.end()) inputs.back() = &sizes->second;
    }
    return infer_node(node, inputs);
  }

  bool try_fold(const folding::Call& call) {
    const Node& node = call.node;
    if (node.domain == kNativeDomain) return false;
    const auto is_empty = [](const Value& value) {
      return value.is_static() && std::ranges::count(value.shape.value(), 0) > 0;
    };
    if (std::ranges::all_of(call.outputs, is_empty)) {
      std::vector<Tensor> empty;
      for (const Value& value : call.outputs)
        empty.emplace_back(value.dtype.value(), value.shape.value());
      return set_constants(node, std::move(empty));
    }
    if (op_info(node).reads_only_shape || node.is("CastLike")) {
      if (auto results = folding::evaluate(call)) return set_constants(node, *std::move(results));
    }
    const auto is_given = [&](ValueId id) {
      return id == kNoValue || graph_[id].constant || put_off_.contains(id);
    };
    if (!std::ranges::all_of(node.inputs, is_given) ||
        !std::ranges::all_of(node.captures, is_given)) {
      return fold_known_sizes(call);
    }
    if (is_random(node)) return false;
    if (!should_put_off(call)) return fold(call);
    put_off_[node.outputs[0]] = graph_.nodes.size();
    return false;
  }

  /// A large broadcast, or cheap work on one.
  bool should_put_off(const folding::Call& call) const {
    const Node& node = call.node;
    if (call.outputs.size() != 1 || !call.outputs[0].is_static()) return false;
    const std::int64_t size = element_count(call.shape());
    if (size <= kLargestFoldedBroadcast) return false;
    const OpInfo& info = op_info(node);
    if (info.folder == nullptr || node.is("Cos") || node.is("Sin")) return false;
    if (std::ranges::any_of(node.inputs, [&](ValueId id) { return put_off_.contains(id); })) {
      return true;
    }
    const auto is_smaller = [&](const Value* input) {
      return input == nullptr || input->constant.value().size() < size;
    };
    return (info.kind == OpKind::elementwise || info.repeats) &&
           std::ranges::all_of(call.inputs, is_smaller);
  }

  void force(ValueId id) {
    const auto found = put_off_.find(id);
    if (found == put_off_.end()) return;
    const Node& node = graph_.nodes[found->second];
    put_off_.erase(found);
    const Value output = graph_[id];
    fold({node, operands_of(graph_, node), {&output, 1}});
  }

  bool fold(const folding::Call& call) {
    const Node& node = call.node;
    for (const ValueId id : node.inputs) force(id);
    for (const ValueId id : node.captures) force(id);
    if (auto results = folding::evaluate(call)) return set_constants(node, *std::move(results));
    if (!evaluate_) return false;
    std::vector<const Tensor*> tensors;
    for (const Value* input : call.inputs) {
      if (input != nullptr && !input->constant) return false;
      tensors.push_back(input == nullptr ? nullptr : &*input->constant);
    }
    try {
      return set_constants(node, evaluate_(node, tensors));
    } catch (const Unsupported&) {
      return false;  // The back end may still have a kernel for it.
    }
  }

  /// Follows a shape that is only partly known, so that picking a known size from it folds.
  bool fold_known_sizes(const folding::Call& call) {
    const Node& node = call.node;
    if (call.outputs[0].dtype != DType::i64 || !call.outputs[0].is_static()) return false;
    std::optional<Tensor> sizes;
    if (node.is("Shape") && call.inputs[0]->shape) {
      Shape taken = folding::sizes_taken(node, *call.inputs[0]->shape);
      std::ranges::replace(taken, -1, kUnknownSize);
      sizes = make_tensor(taken);
    } else if (node.outputs.size() == 1 &&
               (op_info(node).only_moves() || node.is("Cast") || node.is("Gather"))) {
      std::vector<const Value*> inputs(call.inputs.begin(), call.inputs.end());
      for (std::size_t i = 0; i < (node.is("Concat") ? inputs.size() : 1); ++i) {
        const auto known = partial_.find(node.inputs[i]);
        if (known != partial_.end()) inputs[i] = &known->second;
      }
      if (auto results = folding::evaluate({node, inputs, call.outputs})) sizes = results->front();
    }
    if (!sizes) return false;
    if (std::ranges::count(sizes->values<const std::int64_t>(), kUnknownSize) == 0) {
      return set_constants(node, {*sizes});
    }
    partial_[node.outputs[0]] = {.dtype = DType::i64, .shape = sizes->shape(), .constant = sizes};
    return false;
  }

  bool set_constants(const Node& node, std::vector<Tensor> tensors) {
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] == kNoValue) continue;
      Value& value = graph_[node.outputs[i]];
      value.dtype = tensors[i].dtype();
      value.shape = tensors[i].shape();
      value.constant = std::move(tensors[i]);
    }
    return true;
  }

  void inline_branch(const Node& node) {
    const auto condition = to_vector<bool>(*graph_.constant(node.input(0)));
    if (condition.size() != 1) fail("{}: its condition is not one value", node.label());
    const Graph& branch = node.get_graph(condition[0] ? "then_branch" : "else_branch");
    if (branch.outputs.size() != node.outputs.size() || !branch.inputs.empty()) {
      fail("{}: its branch does not match its inputs and outputs", node.label());
    }
    std::unordered_map<ValueId, ValueId> outer{{kNoValue, kNoValue}};
    for (std::size_t i = 0; i < branch.captures.size(); ++i)
      outer[branch.captures[i]] = node.captures[i];
    const auto adopt = [&](ValueId id) {
      if (!outer.contains(id)) outer[id] = graph_.add_value(branch[id]);
      return outer[id];
    };
    for (Node inner : branch.nodes) {
      for (auto* ids : {&inner.inputs, &inner.captures, &inner.outputs}) {
        std::ranges::transform(*ids, ids->begin(), adopt);
      }
      visit(std::move(inner));
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueId output = node.outputs[i];
      ValueId result = adopt(branch.outputs[i]);
      if (aliases_.contains(result)) result = aliases_[result];
      if (std::ranges::count(graph_.outputs, output) > 0) {
        visit({.op = "Identity",
               .opset = node.opset,
               .name = node.name,
               .inputs = {result},
               .outputs = {output}});
      } else if (output != kNoValue) {
        aliases_[output] = result;
      }
    }
  }

  Graph& graph_;
  GraphBuilder make_;
  const Evaluator& evaluate_;
  /// The outputs of inlined Ifs, and what replaces them.
  std::unordered_map<ValueId, ValueId> aliases_;
  /// Values that could be folded, and the index of the node that makes each.
  std::unordered_map<ValueId, std::size_t> put_off_;
  /// Lists of sizes, as constants in which some are kUnknownSize.
  std::unordered_map<ValueId, Value> partial_;
};

}  // namespace

std::vector<const Value*> operands_of(const Graph& graph, const Node& node) {
  std::vector<const Value*> operands;
  operands.reserve(node.inputs.size() + node.captures.size());
  for (const auto* ids : {&node.inputs, &node.captures}) {
    for (const ValueId id : *ids) operands.push_back(id == kNoValue ? nullptr : &graph[id]);
  }
  return operands;
}

bool is_random(const Node& node) {
  if (op_info(node).is_random) return true;
  if (node.is("Dropout")) return node.input(2) != kNoValue;
  return std::ranges::any_of(subgraphs_of(node), [](const Graph* inner) {
    return std::ranges::any_of(inner->nodes, is_random);
  });
}

void propagate(Graph& graph, const Evaluator& evaluate) { Propagator(graph, evaluate).run(); }

Graph specialize(const Graph& graph, std::span<const Shape> input_shapes,
                 const Evaluator& evaluate) {
  if (input_shapes.size() != graph.inputs.size()) {
    fail("the graph takes {} inputs, not {}", graph.inputs.size(), input_shapes.size());
  }
  Graph result = graph;
  for (std::size_t i = 0; i < input_shapes.size(); ++i)
    result[graph.inputs[i]].shape = input_shapes[i];
  propagate(result, evaluate);
  return result;
}

}  // namespace foveal
