// The rules that fill in a PrecisionPlan. plan_precision(), at the end, gives their order.

#include <algorithm>

#include "backends/cuda/conv/convolution.h"
#include "backends/cuda/precision.h"
#include "core/convert.h"
#include "core/optimizations.h"
#include "core/shape.h"
#include "graph/lineage.h"
#include "graph/ops/op_info.h"

namespace foveal::cuda {
namespace {

constexpr Reason kMode = "the engine's precision";
constexpr Reason kModelType = "the model's own type";
constexpr Reason kCoordinates = "coordinates, which fp16 rounds to half a pixel above 512";
constexpr Reason kMask = "an attention mask, which may hold -3.4e38";
constexpr Reason kLogits = "a softmax's input, to which a mask may add -3.4e38";
constexpr Reason kHuge = "a sum, power or exponential, which may pass 65504";
constexpr Reason kTail = "no convolution or matrix product follows";
constexpr Reason kMoved = "only moves fp16 values";
constexpr Reason kNarrow = "a narrow layer, which has time to hold each weight as two halves";
constexpr Reason kWhole = "integers, which fp16 holds only up to 2048";
constexpr Reason kNamed = "named in --keep-fp32";

bool convolves(const Node& node) { return node.is("Conv") || node.is_native("Pointwise"); }

template <class Test>
bool any_value(const std::vector<ValueId>& ids, Test test) {
  return std::ranges::any_of(ids, [&](ValueId id) { return id != kNoValue && test(id); });
}

/// What the nodes up to the next convolution or product do with a value.
struct Demand {
  /// It goes into that layer.
  bool feature = false;
  /// It goes into a softmax.
  bool logits = false;
  /// Why fp16 would not do, whatever else reads it. Empty if it would.
  Reason needs_fp32;
};

Reason input_needs_fp32(const Node& node, std::size_t input) {
  if (node.is("Attention") && input == 3) return kMask;
  const NumericRole role = op_info(node).role;
  const bool locates =
      role == NumericRole::takes_coordinates || (role == NumericRole::samples && input > 0);
  return locates ? kCoordinates : Reason();
}

std::vector<Demand> find_demands(const Graph& graph) {
  std::vector<Demand> demands(graph.values.size());
  const auto add = [](Demand& to, const Demand& more) {
    to.feature |= more.feature;
    to.logits |= more.logits;
    if (to.needs_fp32.empty()) to.needs_fp32 = more.needs_fp32;
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    Demand onward;
    for (const ValueId id : node->outputs) {
      if (id != kNoValue && is_float(graph[id].dtype.value_or(DType::f32)))
        add(onward, demands[id]);
    }
    if (op_info(*node).kind == OpKind::product) onward = {.feature = true};
    if (node->is("Softmax")) onward = {.logits = true, .needs_fp32 = onward.needs_fp32};
    for (std::size_t input = 0; input < node->inputs.size(); ++input) {
      if (node->inputs[input] == kNoValue) continue;
      const Reason own = input_needs_fp32(*node, input);
      const Reason needs = own.empty() ? onward.needs_fp32 : own;
      add(demands[node->inputs[input]], needs.empty() ? onward : Demand{.needs_fp32 = needs});
    }
  }
  return demands;
}

/// Sums and squares of ordinary features pass 65504.
bool may_be_huge(const Node& node, const std::vector<bool>& huge) {
  if (node.is("Mul")) return node.input(0) == node.input(1);
  if (op_info(node).role == NumericRole::keeps_magnitude)
    return any_value(node.inputs, [&](ValueId id) { return huge[id]; });
  return op_info(node).role == NumericRole::may_overflow;
}

/// A convolution, or the Mul of the same name that the exact-scales pass splits off it.
bool ends_convolution(const Graph& graph, const Uses& uses, const Node& node) {
  const int source = node.is("Mul") ? uses.producer(node.inputs[0]) : -1;
  const Node& conv = source >= 0 ? graph.nodes[source] : node;
  return convolves(conv) && conv.name == node.name;
}

void store_features_in_fp16(PrecisionPlan& plan, const Graph& graph) {
  const std::vector<Demand> demands = find_demands(graph);
  const Uses uses(graph);
  std::vector<bool> huge(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.outputs) {
      if (id == kNoValue) continue;
      huge[id] = may_be_huge(node, huge);
      ValuePrecision& value = plan.values[id];
      if (value.type != DType::f32) continue;
      if (!demands[id].needs_fp32.empty()) {
        value.reason = demands[id].needs_fp32;
      } else if (huge[id]) {
        value.reason = kHuge;
      } else if (demands[id].feature || ends_convolution(graph, uses, node)) {
        value.type = DType::f16;
      } else {
        value.reason = demands[id].logits ? kLogits : kTail;
      }
    }
  }
}

/// Ids and counts that are cast to floats may be small in every sample, and large later.
void keep_integers_whole(PrecisionPlan& plan, const Graph& graph) {
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    const DType from = node.is("Cast") ? plan.values[node.inputs[0]].type : DType::f32;
    if (!is_float(from) && size_of(from) > 1 && graph[node.outputs[0]].dtype == DType::f32)
      plan.raise(graph, index, Remedy::fp32_storage, kWhole);
  }
}

/// A view or Concat of fp16 values gains nothing in fp32.
void leave_moved_values_in_fp16(PrecisionPlan& plan, const Graph& graph) {
  const auto is_fp32 = [&](ValueId id) { return plan.values[id].type == DType::f32; };
  for (const Node& node : graph.nodes) {
    if (!op_info(node).only_moves() || any_value(node.inputs, is_fp32)) continue;
    for (const ValueId id : node.outputs) {
      if (id == kNoValue || !is_fp32(id) || plan.values[id].raised) continue;
      plan.values[id].type = DType::f16;
      plan.values[id].reason = kMoved;
    }
  }
}

/// It has so few input channels that it is memory-bound even if it multiplies twice.
bool is_narrow_layer(const Node& node, const Shape& weights) {
  constexpr std::int64_t kMostPointwise = 64;
  constexpr std::int64_t kMostWindowed = 15;
  if (node.is("MatMul") || node.is("Gemm")) {
    return weights.size() == 2 && weights[node.get_int("transB", 0) != 0 ? 1 : 0] <= kMostPointwise;
  }
  if (!convolves(node) || node.get_int("group", 1) != 1 || weights.size() < 3 || weights.size() > 4)
    return false;
  const Shape window(weights.begin() + 2, weights.end());
  const std::int64_t taps = element_count(window);
  // Windows that tile the image, as in a patch embedding, run as a 1x1 convolution of the tiles.
  const bool pointwise = taps == 1 || (taps > 4 && node.get_ints("strides") == window);
  return pointwise ? weights[1] * taps <= kMostPointwise : taps <= 9 && weights[1] <= kMostWindowed;
}

/// Rounded weights shift a whole feature map the same way, which costs a narrow layer more accuracy
/// than its rounded inputs do.
void split_narrow_layers_weights(PrecisionPlan& plan, const Graph& graph) {
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    const Tensor* weights = graph.constant(node.input(1));
    if (weights != nullptr && is_narrow_layer(node, weights->shape()) &&
        gains_from_two_halves(*weights))
      plan.raise(graph, index, Remedy::split_weights, kNarrow);
  }
}

Reason reason_for(const RaisedLayer& layer) {
  using enum RaisedLayer::Cause;
  if (layer.cause == range) return "measured: its numbers come near 65504, or pass it";
  if (layer.cause == coordinates) return "measured: its results pass 1024, where fp16 moves by 1";
  if (layer.cause == nested) return "it lies in a loop or a branch, where fp16 is not measured";
  if (layer.cause == overflow) return "measured: it overflowed fp16 in a run";
  if (layer.remedy == Remedy::split_weights)
    return "measured: rounded weights cost too much accuracy, so it holds each as two halves";
  if (layer.remedy == Remedy::split_factors)
    return "measured: rounded inputs cost too much accuracy, so it takes each as two halves";
  return layer.remedy == Remedy::fp32_storage ? "measured: a rounded result costs too much accuracy"
                                              : "measured: rounded inputs cost too much accuracy";
}

/// Every layer at the engine's precision, and every float in fp32.
PrecisionPlan starting_plan(const Graph& graph, Precision precision) {
  PrecisionPlan plan;
  plan.layers.assign(graph.nodes.size(), {.precision = precision, .reason = kMode});
  for (const Value& value : graph.values) {
    const DType type = value.dtype.value_or(DType::f32);
    const bool is_single = is_float(type) && type != DType::f64;
    plan.values.push_back(
        {.type = is_single ? DType::f32 : type, .reason = is_single ? kMode : kModelType});
  }
  return plan;
}

}  // namespace

PrecisionPlan plan_precision(const Graph& graph, const Options& options) {
  const Precision precision = options.precision.value_or(Precision::fp16);
  PrecisionPlan plan = starting_plan(graph, precision);
  if (precision == Precision::fp16) {
    store_features_in_fp16(plan, graph);
    const Optimizations enabled(options.disable);
    // Only foveal's own tensor-core kernels can multiply twice.
    if (enabled.has(Optimization::exact_weights) && enabled.has(Optimization::own_conv))
      split_narrow_layers_weights(plan, graph);
    keep_integers_whole(plan, graph);
    for (const RaisedLayer& layer : graph.raised) {
      for (const int node : nodes_for(graph, layer.name))
        plan.raise(graph, node, layer.remedy, reason_for(layer));
    }
  }
  for (const std::string& name : options.keep_fp32) {
    for (const int node : nodes_for(graph, name))
      plan.raise(graph, node, Remedy::fp32_results, kNamed);
  }
  if (precision == Precision::fp16) leave_moved_values_in_fp16(plan, graph);
  return plan;
}

}  // namespace foveal::cuda
