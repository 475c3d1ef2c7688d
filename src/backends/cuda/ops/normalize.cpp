// Softmax and the norms: operators that rescale each row by statistics of that row.
#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

#include "backends/cuda/ops/axes.h"
#include "backends/cuda/ops/reduce.h"
#include "backends/cuda/ops/row_program.h"
#include "backends/cuda/ops/softmax.h"
#include "core/error.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

/// Every view broadcasts to `x`.
struct Normalization {
  View x;
  View y;
  AxisMask mask;
  std::optional<View> scale;
  std::optional<View> bias;
  /// Where to save each row's mean, and the inverse of its deviation.
  std::optional<View> mean;
  std::optional<View> factor;
  bool centred = true;
  /// Divides by the row's norm rather than by a mean, and leaves a row of zeros alone.
  bool by_norm = false;
  std::int64_t power = 2;
  /// Added before and after the square root.
  float epsilon = 0;
  float outer_epsilon = 0;
};

void normalize(Lowering& op, const Normalization& norm) {
  struct Operand {
    std::string_view name;
    bool written;
  };
  std::vector<View> views{norm.x};
  std::vector<Operand> operands{{"x", false}};
  const auto add = [&](std::string_view name, const std::optional<View>& view, bool written) {
    if (!view) return;
    views.push_back(*view);
    operands.push_back({name, written});
  };
  add("y", norm.y, true);
  add("scale", norm.scale, false);
  add("bias", norm.bias, false);
  const auto weights_end = static_cast<std::ptrdiff_t>(views.size());
  add("mean", norm.mean, true);
  add("factor", norm.factor, true);

  Rows rows(op.target(), views, norm.mask, 2);
  const std::int64_t slices = rows.wanted_slices;
  if (slices > 1) {
    std::optional<View> mean;
    if (norm.centred) mean = reduced(op, kMean, norm.x, norm.mask);
    const Reduction spread{.prepare = norm.power == 2 ? "(v - centre) * (v - centre)" : "fabs(v)"};
    add("known_mean", mean, false);
    add("known_spread", reduced(op, spread, norm.x, norm.mask, mean), false);
    rows = Rows(op.target(), views, norm.mask, 2);
  }

  Kernel kernel = rows.kernel("backends/cuda/ops/normalize.cuh", "normalize_rows", slices);
  for (std::size_t index = 1; index < operands.size(); ++index) {
    if (operands[index].written) {
      kernel.writes(operands[index].name, rows.views[index]);
    } else {
      kernel.reads(operands[index].name, rows.views[index]);
    }
  }
  const bool packed_weights = std::all_of(
      rows.views.begin() + 2, rows.views.begin() + weights_end,
      [&](const View& view) { return view.is_vectorizable(rows.lane_axis, rows.lanes); });
  const std::int64_t elements = element_count(std::span(rows.views[0].shape).subspan(rows.kept));
  op.launch(kernel.constant("kCentred", norm.centred)
                .constant("kPower", norm.power)
                .constant("kKeepsZeros", norm.by_norm)
                .constant("kMeasured", slices > 1)
                .constant("kHasScale", norm.scale.has_value())
                .constant("kHasBias", norm.bias.has_value())
                .constant("kPackedWeights", packed_weights)
                .constant("kSavesMean", norm.mean.has_value())
                .constant("kSavesFactor", norm.factor.has_value())
                .value("divisor", norm.by_norm ? 1 : elements)
                .real("epsilon", norm.epsilon)
                .real("outer_epsilon", norm.outer_epsilon));
}

/// The node's input and output, without weights.
Normalization of_input(Lowering& op) {
  if (const std::int64_t stash = op.node().get_int("stash_type", 1); stash != 1) {
    fail<Unsupported>("stash_type is {}, expected 1 (float32)", stash);
  }
  const View x = op.input(0);
  return {.x = x, .y = op.output(0, x.order())};
}

void lower_layer_norm(Lowering& op) {
  const Node& node = op.node();
  Normalization norm = of_input(op);
  const std::size_t rank = norm.x.rank();
  const std::optional<RowNorm> in_registers =
      row_norm_of(node, norm.x.dtype, norm.x.shape, op.constant(1), op.constant(2));
  if (in_registers && norm.x.strides.back() == 1 && op.target().optimizations.has(kRegisterNorms)) {
    Expression load;
    load.add_operand(norm.x);
    return op.launch(row_program_kernel(op, {{load}, {*in_registers, norm.y}}));
  }
  norm.mask = trailing_axes(normalize_axis(node.get_int("axis", -1), rank), rank);
  norm.centred = node.is("LayerNormalization");
  norm.epsilon = node.get_float("epsilon", 1e-5F);
  norm.scale = op.input(1);
  if (op.has_input(2)) norm.bias = op.input(2);
  if (op.has_output(1)) norm.mean = op.output(1);
  if (op.has_output(2)) norm.factor = op.output(2);
  normalize(op, norm);
}

void lower_group_norm(Lowering& op) {
  Normalization norm = of_input(op);
  if (norm.x.rank() < 2) fail("the input is {}, expected [N,C,...]", shape_text(norm.x.shape));
  const std::int64_t channels = norm.x.shape[1];
  const std::int64_t groups = op.node().get_int("num_groups", channels);
  if (groups < 1 || channels % groups != 0) {
    fail("{} channels do not divide into {} groups", channels, groups);
  }
  norm.x = split_axis(norm.x, 1, channels / groups);
  norm.y = split_axis(norm.y, 1, channels / groups);
  norm.mask = trailing_axes(2, norm.x.rank());
  norm.epsilon = op.node().get_float("epsilon", 1e-5F);
  // Before opset 21, GroupNormalization has a weight a group rather than a channel.
  const std::int64_t weights = op.node().opset < 21 ? groups : channels;
  const auto weight = [&](std::size_t input) {
    View view = op.input(input);
    if (view.shape != Shape{weights}) {
      fail("input {} is {}, expected [{}]", input, shape_text(view.shape), weights);
    }
    view = split_axis(view, 0, weights / groups);
    while (view.rank() < norm.x.rank() - 1) view = with_axis(view, 2);
    return view;
  };
  norm.scale = weight(1);
  norm.bias = weight(2);
  normalize(op, norm);
}

void lower_lp_norm(Lowering& op) {
  const std::int64_t power = op.node().get_int("p", 2);
  if (power != 1 && power != 2) fail("p is {}, expected 1 or 2", power);
  Normalization norm = of_input(op);
  norm.mask = axis_mask({op.node().get_int("axis", -1)}, norm.x.rank());
  norm.centred = false;
  norm.by_norm = true;
  norm.power = power;
  normalize(op, norm);
}

void lower_mean_variance_norm(Lowering& op) {
  Normalization norm = of_input(op);
  const Shape axes = op.node().get_ints("axes", {0, 2, 3});
  norm.mask = axes.empty() ? trailing_axes(0, norm.x.rank()) : axis_mask(axes, norm.x.rank());
  norm.outer_epsilon = op.node().get_float("epsilon", 1e-9F);
  normalize(op, norm);
}

void lower_softmax(Lowering& op) {
  const View x = op.input(0);
  const bool flattens = op.node().opset < 13;
  const int axis = normalize_axis(op.node().get_int("axis", flattens ? 1 : -1), x.rank());
  softmax(op, op.node().is("Softmax") ? Softmax::plain : Softmax::logarithm, x,
          flattens ? trailing_axes(axis, x.rank()) : axis_mask({axis}, x.rank()),
          op.output(0, x.order()));
}

constexpr std::string_view kStashLimit = "a `stash_type` other than float32";

const RegisterOperators kOperators{
    {"Softmax", {"axis"}, lower_softmax},
    {"LogSoftmax", {"axis"}, lower_softmax},
    {"LayerNormalization", {"axis", "epsilon", "stash_type"}, lower_layer_norm, kStashLimit},
    {"RMSNormalization", {"axis", "epsilon", "stash_type"}, lower_layer_norm, kStashLimit},
    {"GroupNormalization", {"epsilon", "num_groups", "stash_type"}, lower_group_norm, kStashLimit},
    {"InstanceNormalization", {"epsilon"}, lower_group_norm},
    {"LpNormalization", {"axis", "p"}, lower_lp_norm},
    {"MeanVarianceNormalization", {"axes", "epsilon"}, lower_mean_variance_norm},
};

}  // namespace

void softmax(Lowering& op, Softmax kind, const View& x, const AxisMask& mask, const View& y) {
  const Rows rows(op.target(), {x, y}, mask, 2);
  op.launch(rows.kernel("backends/cuda/ops/softmax.cuh", "softmax_rows")
                .writes("y", rows.views[1])
                .constant("kKind", static_cast<int>(kind)));
}

}  // namespace foveal::cuda
