#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "foveal/options.h"
#include "graph/graph.h"
#include "graph/passes/fake_quantize.h"

namespace foveal::cuda {

/// A fixed phrase, which `foveal inspect` shows.
using Reason = std::string_view;

struct ValuePrecision {
  /// What it is stored as. Meaningless where the graph does not know the type.
  DType type = DType::f32;
  /// Set if it is stored in 8 bits instead. A reader that needs floats gets a copy of `type`.
  std::optional<QuantParams> quantized;
  Reason reason;
  /// Set by PrecisionPlan::raise(). No rule may then narrow it.
  bool raised = false;

  /// A float that a plan may store in either fp16 or fp32.
  bool is_single() const { return type == DType::f16 || type == DType::f32; }
};

struct LayerPrecision {
  /// What a convolution or matrix product multiplies in. All other arithmetic is fp32.
  Precision precision = Precision::fp16;
  /// Tensor cores take each weight as the sum of this many fp16 numbers.
  int weight_parts = 1;
  /// With fp32: tensor cores may do it, with each input and weight as two fp16 numbers.
  bool splits_factors = false;
  /// Set if it multiplies in 8 bits instead, to how its input is quantized.
  std::optional<QuantParams> quantized;
  Reason reason;

  /// Nothing can raise it further.
  bool is_full_fp32() const { return precision == Precision::fp32 && !splits_factors; }
};

/// StepReport's fields of these names.
struct Explanation {
  std::string precision;
  std::string reason;

  /// For a step that runs both layers in one kernel.
  Explanation followed_by(const Explanation& next) const {
    if (next.reason.starts_with(reason)) return {precision, next.reason};
    return {precision, "first layer: " + reason + "; second layer: " + next.reason};
  }
};

/// How each value of a graph is stored and each layer multiplies, and why.
struct PrecisionPlan {
  /// By ValueId.
  std::vector<ValuePrecision> values;
  /// By node.
  std::vector<LayerPrecision> layers;

  /// The one way to give a layer more precision. It never takes any away.
  void raise(const Graph& graph, int node, Remedy remedy, Reason reason);

  /// What a lowering that wishes for `wish` gets for a value of graph type `logical`.
  DType type_for(ValueId id, DType logical, std::optional<DType> wish) const;
  /// For one step that runs the nodes from `first` to `last`. Raising its epilogue raises it.
  const LayerPrecision& of_step(int first, int last) const;
  /// `stored` is the type that the step's result really has, if that is known.
  Explanation explain(const Graph& graph, int first, int last,
                      std::optional<DType> stored = {}) const;
};

/// Applies the rules of precision_rules.cpp, Graph::raised and Options::keep_fp32. Needs no shapes.
PrecisionPlan plan_precision(const Graph& graph, const Options& options);

/// Such as "fp16" or "int64", in the spelling of --precision.
std::string precision_name(DType dtype);

}  // namespace foveal::cuda
