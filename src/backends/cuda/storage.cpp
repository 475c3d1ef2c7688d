#include "backends/cuda/storage.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "graph/ops/op_info.h"

namespace foveal::cuda {
namespace {

bool convolves(const Node& node) { return node.is("Conv") || node.is_native("Pointwise"); }

/// The layers that tensor cores speed up.
bool multiplies(const Node& node) {
  return convolves(node) || op_info(node).kind == OpKind::product;
}

/// Such a scale is what the exact-scales pass splits off a convolution, and leaves its
/// sums about the size that they were.
bool holds_mantissas(const Graph& graph, ValueId id) {
  const Tensor* scales = graph.constant(id);
  const auto is_mantissa = [](double number) { return number >= 1 && number < 2; };
  return scales != nullptr && scales->shape().size() == 3 && scales->size() == scales->shape()[0] &&
         std::ranges::all_of(to_vector<double>(*scales), is_mantissa);
}

/// The standard deviation of a Conv's constant bias, or 0.
double spread_of_bias(const Graph& graph, const Node& node) {
  const Tensor* bias = node.is("Conv") ? graph.constant(node.input(2)) : nullptr;
  if (bias == nullptr || bias->size() == 0) return 0;
  double sum = 0;
  double squares = 0;
  for (const double number : to_vector<double>(*bias)) {
    sum += number / static_cast<double>(bias->size());
    squares += number * number / static_cast<double>(bias->size());
  }
  return std::isfinite(squares) ? std::sqrt(std::max(squares - sum * sum, 0.0)) : 0;
}

/// By node. A bias far larger than the network's others cancels a large constant in the layer's
/// input, and so magnifies the rounding of that input and of the weights.
std::vector<bool> find_cancelling_layers(const Graph& graph) {
  constexpr double kThreeBits = 8;
  std::vector<double> spreads;
  spreads.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) spreads.push_back(spread_of_bias(graph, node));
  std::vector<double> sorted = spreads;
  std::erase(sorted, 0.0);
  std::ranges::sort(sorted);
  const double usual = std::max(sorted.empty() ? 0 : sorted[(sorted.size() - 1) / 2], 1.0);
  std::vector<bool> cancels;
  cancels.reserve(spreads.size());
  for (const double spread : spreads) cancels.push_back(spread > kThreeBits * usual);
  return cancels;
}

bool takes_coordinates(const Node& node, std::size_t input) {
  const NumericRole role = op_info(node).role;
  return role == NumericRole::takes_coordinates || (role == NumericRole::samples && input > 0);
}

/// Sums and squares of ordinary features pass 65504.
bool may_be_huge(const Node& node, const std::vector<bool>& huge) {
  if (node.is("Mul")) return node.input(0) == node.input(1);
  if (op_info(node).role == NumericRole::keeps_magnitude) {
    return std::ranges::any_of(node.inputs, [&](ValueId id) { return id != kNoValue && huge[id]; });
  }
  return op_info(node).role == NumericRole::may_overflow;
}

template <class Test>
bool any_value(const std::vector<ValueId>& ids, Test test) {
  return std::ranges::any_of(ids, [&](ValueId id) { return id != kNoValue && test(id); });
}

struct Roles {
  /// On its way into a convolution or product.
  std::vector<bool> feature;
  std::vector<bool> coordinate;
  /// Read by a cancelling layer.
  std::vector<bool> sensitive;
};

Roles find_roles(const Graph& graph, const std::vector<bool>& cancels) {
  const std::vector<bool> none(graph.values.size());
  Roles roles{none, none, none};
  const auto floating = [&](ValueId id) { return is_float(graph[id].dtype.value_or(DType::f32)); };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const auto makes = [&](const std::vector<bool>& role) {
      return any_value(node->outputs, [&](ValueId id) { return role[id] && floating(id); });
    };
    const bool heavy = multiplies(*node);
    // Attention masks are added to a softmax's input as -3.4e38.
    const bool feature = heavy || (makes(roles.feature) && !node->is("Softmax"));
    const bool coordinate = !heavy && makes(roles.coordinate);
    const bool sensitive = cancels[graph.nodes.rend() - node - 1] ||
                           (op_info(*node).only_moves() && makes(roles.sensitive));
    for (std::size_t input = 0; input < node->inputs.size(); ++input) {
      const ValueId id = node->inputs[input];
      if (id == kNoValue) continue;
      if (sensitive) roles.sensitive[id] = true;
      if (coordinate || takes_coordinates(*node, input)) {
        roles.coordinate[id] = true;
      } else if (feature) {
        roles.feature[id] = true;
      }
    }
  }
  return roles;
}

}  // namespace

DType Storage::type_for(ValueId id, DType logical, std::optional<DType> wish) const {
  if (!is_float(logical) || logical == DType::f64) return logical;
  // A lowering wishes for fp16 only when it copies fp16 values, which loses nothing.
  if (wish == DType::f16 || types[id] == DType::f16) return DType::f16;
  return DType::f32;
}

Storage choose_storage(const Graph& graph, const Options& options) {
  const Precision precision = options.precision.value_or(Precision::fp16);
  const std::vector<bool> cancels = find_cancelling_layers(graph);
  const Roles roles = find_roles(graph, cancels);
  Storage storage;
  for (const Value& value : graph.values) {
    const DType type = value.dtype.value_or(DType::f32);
    storage.types.push_back(type == DType::f16 || type == DType::bf16 ? DType::f32 : type);
  }

  const auto named = [&](const std::string& name) {
    return std::ranges::count(options.keep_fp32, name) > 0;
  };
  std::vector<bool> kept(graph.values.size());
  std::vector<bool> huge(graph.values.size());
  std::vector<bool> sums(graph.values.size());
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    // What a kept layer makes stays in fp32 up to and through the next product, or it would only
    // overflow there.
    const bool asked = named(node.name) ||
                       any_value(node.outputs, [&](ValueId id) { return named(graph[id].name); });
    const bool inherited = any_value(node.inputs, [&](ValueId id) { return kept[id]; });
    const bool exact = asked || inherited || (precision == Precision::fp16 && cancels[index]);
    storage.precisions.push_back(exact ? Precision::fp32 : precision);
    const bool ends_layer = convolves(node) || (node.is("Mul") && sums[node.inputs[0]] &&
                                                holds_mantissas(graph, node.inputs[1]));

    const bool lossless = op_info(node).only_moves() && !any_value(node.inputs, [&](ValueId id) {
                            return storage.types[id] == DType::f32;
                          });
    for (const ValueId id : node.outputs) {
      if (id == kNoValue) continue;
      kept[id] = asked || (inherited && !multiplies(node));
      huge[id] = may_be_huge(node, huge);
      sums[id] = convolves(node);
      const bool narrow = (roles.feature[id] || ends_layer) && !roles.coordinate[id] &&
                          !roles.sensitive[id] && !huge[id];
      if (precision == Precision::fp16 && storage.types[id] == DType::f32 && !kept[id] &&
          (narrow || lossless)) {
        storage.types[id] = DType::f16;
      }
    }
  }
  return storage;
}

}  // namespace foveal::cuda
