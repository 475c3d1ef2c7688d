#include "graph/passes/typed_pass.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "core/shape.h"
#include "graph/propagate.h"

namespace foveal {
namespace {

/// Enough for lists of sizes and scales.
constexpr std::int64_t kLongestList = 64;

bool has_work(const TypedPass& pass, const Graph& graph) {
  const auto in_subgraph = [&](const Graph* inner) { return has_work(pass, *inner); };
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return pass.concerns(node) || std::ranges::any_of(subgraphs_of(node), in_subgraph);
  });
}

/// The result of a quantizing operator that libonnx has no schema for. It has the type of its zero
/// point, which is the last 8-bit input, or else that of its operands.
std::optional<DType> quantized_type(const Node& node, Operands inputs) {
  const bool quantizes = node.op.starts_with("QLinear") || node.op == "QuantizeLinear" ||
                         node.op == "NhwcMaxPool" ||
                         (node.op == "QGemm" && node.input(8) != kNoValue);
  std::optional<DType> found;
  for (const Value* input : inputs) {
    if (quantizes && input != nullptr && (input->dtype == DType::i8 || input->dtype == DType::u8)) {
      found = input->dtype;
    }
  }
  return found;
}

std::vector<Value> infer_leniently(const Node& node, Operands inputs) {
  std::vector<Value> outputs(node.outputs.size());
  try {
    outputs = infer_node(node, inputs);
    if (outputs[0].is_static() && element_count(outputs[0].shape.value()) <= kLongestList) {
      if (const auto results = evaluate_quickly(node, inputs))
        outputs[0].constant = results->front();
    }
  } catch (const Error& error) {
    // It is an error only if the node runs, and the back end reports it then.
    log(LogLevel::debug, "{}", error.what());
  }
  if (!outputs[0].dtype) outputs[0].dtype = quantized_type(node, inputs);
  return outputs;
}

void run_with(const TypedPass& pass, Graph& graph, Graph known);

void run_in_subgraph(const TypedPass& pass, const Node& owner, Operands operands,
                     std::shared_ptr<const Graph>& subgraph) {
  Graph inner = *subgraph;
  Graph known = inner;
  for (const ValueId id : known.inputs) known[id].shape.reset();  // Only hints.
  for (std::size_t i = 0; i < known.captures.size(); ++i) {
    known[known.captures[i]] = *operands[owner.inputs.size() + i];
  }
  const bool had_opset = std::ranges::count(inner.nodes, "", &Node::domain) > 0;
  run_with(pass, inner, std::move(known));
  for (Node& node : inner.nodes) {
    if (!had_opset && node.domain.empty()) node.opset = owner.opset;
  }
  subgraph = std::make_shared<const Graph>(std::move(inner));
}

/// `known` is a copy of `graph`, whose values take what inference finds.
void run_with(const TypedPass& pass, Graph& graph, Graph known) {
  auto original = known.nodes.begin();
  Editor::run(graph, [&](Editor& editor, Node& node) {
    const Node& before = *original++;
    const std::vector<const Value*> operands = operands_of(known, before);
    const std::vector<Value> outputs = infer_leniently(before, operands);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (before.outputs[i] == kNoValue) continue;
      Value& value = known[before.outputs[i]];
      value = {.dtype = outputs[i].dtype ? outputs[i].dtype : value.dtype,
               .shape = outputs[i].shape,
               .constant = outputs[i].constant};
    }
    for (auto& [name, attribute] : node.attributes) {
      auto* inner = std::get_if<std::shared_ptr<const Graph>>(&attribute);
      if (inner != nullptr && has_work(pass, **inner))
        run_in_subgraph(pass, node, operands, *inner);
    }
    if (pass.concerns(node)) pass.rewrite(editor, node, operands);
  });
}

}  // namespace

void TypedPass::run(Graph& graph) const {
  if (has_work(*this, graph)) run_with(*this, graph, graph);
}

}  // namespace foveal
