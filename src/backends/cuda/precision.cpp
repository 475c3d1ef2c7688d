#include "backends/cuda/precision.h"

#include <algorithm>

#include "core/convert.h"
#include "foveal/unstable/option_table.h"
#include "graph/ops/op_info.h"

namespace foveal::cuda {
namespace {

constexpr Reason kFollowsRaised = "follows a layer that is kept in fp32";
constexpr Reason kFeedsRaised = "read by a layer that needs fp32 inputs";
constexpr Reason kQuantized = "the model quantizes it";
constexpr Reason kPlaced = "takes the type of the output, Concat or copy that it is part of";

void raise_values(PrecisionPlan& plan, const std::vector<ValueId>& ids, Reason reason,
                  std::vector<bool>& reached) {
  for (const ValueId id : ids) {
    if (id == kNoValue) continue;
    reached[id] = true;
    ValuePrecision& value = plan.values[id];
    if (value.raised || !is_float(value.type)) continue;
    value.raised = true;
    value.reason = reason;
    if (value.type == DType::f16) value.type = DType::f32;
  }
}

bool any_reached(const std::vector<ValueId>& ids, const std::vector<bool>& reached) {
  return std::ranges::any_of(ids, [&](ValueId id) { return id != kNoValue && reached[id]; });
}

/// Back through views and Concats, to the layers that write them.
void raise_inputs(PrecisionPlan& plan, const Graph& graph, int reader) {
  std::vector<bool> reached(graph.values.size());
  raise_values(plan, graph.nodes[reader].inputs, kFeedsRaised, reached);
  for (int index = reader - 1; index >= 0; --index) {
    const Node& node = graph.nodes[index];
    if (any_reached(node.outputs, reached) && op_info(node).only_moves())
      raise_values(plan, node.inputs, kFeedsRaised, reached);
  }
}

/// On through views and Concats, which would otherwise place it in fp16.
void raise_storage(PrecisionPlan& plan, const Graph& graph, int writer, Reason reason) {
  std::vector<bool> reached(graph.values.size());
  raise_values(plan, graph.nodes[writer].outputs, reason, reached);
  for (int index = writer + 1; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    if (any_reached(node.inputs, reached) && op_info(node).only_moves())
      raise_values(plan, node.outputs, reason, reached);
  }
}

void raise_results(PrecisionPlan& plan, const Graph& graph, int writer, Reason reason) {
  std::vector<bool> reached(graph.values.size());
  for (const ValueId id : graph.nodes[writer].outputs) {
    if (id != kNoValue) plan.values[id].raised = false;  // Its own reason says more.
  }
  raise_values(plan, graph.nodes[writer].outputs, reason, reached);
  for (int index = writer + 1; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    if (!any_reached(node.inputs, reached)) continue;
    if (!plan.layers[index].is_full_fp32())
      plan.layers[index] = {.precision = Precision::fp32, .reason = kFollowsRaised};
    if (op_info(node).kind != OpKind::product)
      raise_values(plan, node.outputs, kFollowsRaised, reached);
  }
}

}  // namespace

void PrecisionPlan::raise(const Graph& graph, int node, Remedy remedy, Reason reason) {
  LayerPrecision& layer = layers[node];
  if (remedy == Remedy::split_weights) {
    if (layer.precision == Precision::fp16) layer = {.weight_parts = 2, .reason = reason};
    return;
  }
  if (remedy == Remedy::fp32_storage) return raise_storage(*this, graph, node, reason);
  const bool splits = remedy == Remedy::split_factors;
  if (!splits || !layer.is_full_fp32())
    layer = {.precision = Precision::fp32, .splits_factors = splits, .reason = reason};
  remedy == Remedy::fp32_results ? raise_results(*this, graph, node, reason)
                                 : raise_inputs(*this, graph, node);
}

DType PrecisionPlan::type_for(ValueId id, DType logical, std::optional<DType> wish) const {
  if (const std::optional<QuantParams>& params = values[id].quantized) return params->dtype;
  if (!is_float(logical) || logical == DType::f64) return logical;
  // A lowering wishes for fp16 only when it copies fp16 values, which loses nothing.
  if (wish == DType::f16 || values[id].type == DType::f16) return DType::f16;
  return DType::f32;
}

const LayerPrecision& PrecisionPlan::of_step(int first, int last) const {
  return layers[!layers[first].is_full_fp32() && layers[last].is_full_fp32() ? last : first];
}

Explanation PrecisionPlan::explain(const Graph& graph, int first, int last,
                                   std::optional<DType> stored) const {
  const std::vector<ValueId>& outputs = graph.nodes[last].outputs;
  const ValuePrecision& result =
      values[outputs[0] != kNoValue ? outputs[0] : std::ranges::max(outputs)];
  const DType type = stored.value_or(result.type);
  Explanation text{precision_name(type),
                   std::string(type == result.type ? result.reason : kPlaced)};

  if (result.quantized) text.reason = kQuantized;

  const Node& node = graph.nodes[first];
  const bool has_floats = type == DType::f16 || type == DType::f32;
  if (op_info(node).kind != OpKind::product || (!has_floats && !result.quantized)) return text;
  const LayerPrecision& layer = of_step(first, last);
  const bool widens = layer.precision == Precision::fp16 && type == DType::f32;
  const std::string ending = widens             ? "; fp32 result: " + text.reason
                             : result.quantized ? "; " + text.precision + " result"
                                                : "";
  if (const std::optional<QuantParams>& input = layers[first].quantized)
    return {input->dtype == DType::f8 ? "fp8" : "int8", std::string(kQuantized) + ending};
  text = {layer.splits_factors ? "3xfp16" : std::string(name_of(layer.precision)),
          std::string(layer.reason) + ending};
  const ValueId weights = node.input(1);
  if (graph.constant(weights) != nullptr && graph[weights].quantization)
    text.reason += "; " + precision_name(graph[weights].quantization->dtype) + " weights as floats";
  return text;
}

std::string precision_name(DType dtype) {
  if (dtype == DType::f8) return "fp8";
  return std::string(dtype == DType::f16 ? "fp16" : dtype == DType::f32 ? "fp32" : name_of(dtype));
}

}  // namespace foveal::cuda
