#include "backends/cuda/measure/remedies.h"

#include <algorithm>

#include "core/shape.h"
#include "graph/ops/op_info.h"
#include "graph/ops/shape_rules.h"

namespace foveal::cuda {
namespace {

using Cause = RaisedLayer::Cause;

// In operations of the tensor cores, roughly as on an H100.
constexpr double kCostOfAnFp32Operation = 20;
constexpr double kCostOfAWiderElement = 500;
constexpr double kLeastCost = 1e8;
/// From here on, fp16 moves in whole pixels.
constexpr float kCoarseFrom = 1024;

double elements_of(const Value& value) {
  return value.is_static() ? static_cast<double>(element_count(*value.shape)) : 0;
}

/// By value: an output of the graph is, or `needs` holds for a reader, or for one that it reaches
/// through nodes that it `passes`.
template <class Passes, class Needs>
std::vector<bool> reaching(const Graph& graph, Passes passes, Needs needs) {
  std::vector<bool> reaches(graph.values.size());
  for (const ValueId id : graph.outputs) reaches[id] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool onward = std::ranges::any_of(
        node->outputs, [&](ValueId id) { return id != kNoValue && reaches[id]; });
    if (!(passes(*node) ? onward : needs(*node))) continue;
    for (const auto* ids : {&node->inputs, &node->captures}) {
      for (const ValueId id : *ids) {
        if (id != kNoValue) reaches[id] = true;
      }
    }
  }
  return reaches;
}

/// Only foveal's own tensor-core kernels can take a factor as two halves.
bool can_split(const Graph& graph, const Node& node, const Optimizations& enabled) {
  const Tensor* weights = graph.constant(node.input(1));
  if (weights == nullptr) return false;
  const std::size_t rank = weights->shape().size();
  const bool fits = node.is("Conv") ? rank <= 4 && node.get_int("group", 1) == 1
                                    : rank == 2 && (node.is("MatMul") || node.is("Gemm"));
  return fits && enabled.has(Optimization::own_conv);
}

void add_once(std::vector<RaisedLayer>& layers, RaisedLayer layer) {
  if (std::ranges::count(layers, layer) == 0) layers.push_back(std::move(layer));
}

}  // namespace

double operations_of(const Graph& graph, const Node& node) {
  if (op_info(node).kind != OpKind::product || node.inputs.size() < 2) return 0;
  const Value& first = graph[node.inputs[0]];
  const Value& second = graph[node.inputs[1]];
  const double results = elements_of(graph[node.outputs[0]]);
  if (elements_of(first) == 0 || elements_of(second) == 0) return 0;
  const Shape a = first.shape.value_or(Shape{});
  const Shape b = second.shape.value_or(Shape{});
  if (a.empty() || b.empty()) return 0;
  if (node.is("Attention")) return 4 * results * static_cast<double>(b[b.size() - 2]);
  if (!node.op.ends_with("Conv") && !node.is("ConvTranspose"))
    return 2 * results * static_cast<double>(a.back());
  const double filter = elements_of(second) / static_cast<double>(b[0]);
  return 2 * filter * (node.is("ConvTranspose") ? elements_of(first) : results);
}

std::vector<Move> open_moves(const Graph& graph, const Probe& probe, const PrecisionPlan& plan,
                             const Optimizations& enabled) {
  // A product in fp16 rounds what it reads, so a wider result helps only its other readers.
  const std::vector<bool> is_read_as_stored = reaching(
      graph, [](const Node& node) { return op_info(node).only_moves(); },
      [&](const Node& node) {
        return op_info(node).kind != OpKind::product ||
               plan.layers[&node - graph.nodes.data()].precision == Precision::fp32;
      });
  const std::vector<Rounding> roundings = probe.roundings(plan);
  std::vector<Move> moves;
  for (int index = 0; index < std::ssize(probe.sites); ++index) {
    if (roundings[index] == Rounding::none) continue;
    const Site& site = probe.sites[index];
    const Node& node = graph.nodes[site.node];
    const double widening = kCostOfAWiderElement * elements_of(graph[site.value]);
    const double operations = operations_of(graph, node);
    if (site.kind == Site::Kind::result) {
      if (is_read_as_stored[site.value])
        moves.push_back({{node.name, Remedy::fp32_storage}, {index}, kLeastCost + widening});
      continue;
    }
    const bool splits = can_split(graph, node, enabled);
    if (splits && roundings[index] == Rounding::half) {
      // Split inputs are stored wider, and then copied as three halves each.
      const bool is_input = site.kind == Site::Kind::factor;
      moves.push_back({{node.name, is_input ? Remedy::split_factors : Remedy::split_weights},
                       {index},
                       kLeastCost + (is_input ? 2 * operations + 4 * widening : operations)});
    }
    // Factors that are split have a site here too, since two halves can underflow as one does.
    const RaisedLayer layer{node.name, Remedy::fp32_inputs};
    auto move = std::ranges::find(moves, layer, &Move::layer);
    if (move == moves.end()) move = moves.insert(move, {layer, {}, kLeastCost, splits});
    move->sites.push_back(index);
    move->cost +=
        widening + (site.kind == Site::Kind::factor ? kCostOfAnFp32Operation : 0) * operations;
  }
  std::ranges::stable_sort(moves, {}, &Move::kind);
  return moves;
}

std::vector<RaisedLayer> layers_out_of_range(const Graph& graph, const Probe& probe,
                                             const PrecisionPlan& plan,
                                             std::span<const float> peaks, float limit) {
  const std::vector<Rounding> roundings = probe.roundings(plan);
  std::vector<RaisedLayer> layers;
  for (std::size_t index = 0; index < probe.sites.size(); ++index) {
    const Site& site = probe.sites[index];
    if (roundings[index] == Rounding::none || peaks[index] <= limit) continue;
    const Remedy remedy =
        site.kind == Site::Kind::result ? Remedy::fp32_storage : Remedy::fp32_inputs;
    add_once(layers, {graph.nodes[site.node].name, remedy, Cause::range});
  }
  return layers;
}

std::vector<RaisedLayer> layers_with_coordinates(const Graph& graph, const Probe& probe,
                                                 const PrecisionPlan& plan,
                                                 std::span<const float> peaks) {
  const std::vector<bool> reaches_output = reaching(
      graph,
      [](const Node& node) {
        const OpKind kind = op_info(node).kind;
        return (kind != OpKind::other && kind != OpKind::product) || node.op.starts_with("Gather");
      },
      [](const Node& node) { return node.is_native("Detect") || node.is_native("EfficientNMS"); });
  std::vector<RaisedLayer> layers;
  for (std::size_t index = 0; index < probe.sites.size(); ++index) {
    const Site& site = probe.sites[index];
    if (site.kind == Site::Kind::result && plan.values[site.value].type == DType::f16 &&
        reaches_output[site.value] && peaks[index] > kCoarseFrom) {
      add_once(layers, {graph.nodes[site.node].name, Remedy::fp32_storage, Cause::coordinates});
    }
  }
  return layers;
}

std::vector<RaisedLayer> nested_layers(const Graph& graph) {
  std::vector<RaisedLayer> layers;
  for (const Node& owner : graph.nodes) {
    for (const Graph* body : subgraphs_of(owner)) {
      for (const Node& node : body->nodes) {
        if (op_info(node).kind != OpKind::product) continue;
        add_once(layers, {node.name, Remedy::fp32_inputs, Cause::nested});
        add_once(layers, {node.name, Remedy::fp32_results, Cause::nested});
      }
      for (RaisedLayer& layer : nested_layers(*body)) add_once(layers, std::move(layer));
    }
  }
  return layers;
}

}  // namespace foveal::cuda
