#include "graph/passes/free_axes.h"

#include <algorithm>
#include <numeric>
#include <sstream>
#include <unordered_map>

#include "core/convert.h"
#include "core/shape.h"
#include "graph/propagate.h"

namespace foveal {
namespace {

using Result = std::optional<FreeAxis>;

struct Query {
  const Node& node;
  std::vector<const Value*> inputs;
  int rank;
  int axis;

  int rank_of(std::size_t input) const {
    return static_cast<int>(inputs[input]->shape.value().size());
  }
  /// The node's own `axis` attribute.
  int working_axis(std::int64_t fallback) const {
    return normalize_axis(node.get_int("axis", fallback), rank_of(0));
  }

  /// The first inputs run along these axes, and the rest are shared.
  Result along(std::vector<int> axes, bool condition = true) const {
    if (!condition) return std::nullopt;
    axes.resize(inputs.size(), FreeAxis::kShared);
    return FreeAxis{std::move(axes)};
  }
};

Result any_axis(const Query& q) { return q.along({q.axis}); }

Result first_axis(const Query& q) {
  return q.along({0}, q.axis == 0 && q.node.outputs.size() == 1);
}

Result first_axis_of_two(const Query& q) { return q.along({0, 0}, q.axis == 0); }

Result broadcasting(const Query& q) {
  FreeAxis result{.broadcasts = true};
  for (std::size_t i = 0; i < q.inputs.size(); ++i) {
    result.inputs.push_back(std::max(q.axis - q.rank + q.rank_of(i), FreeAxis::kShared));
  }
  return result;
}

Result expand(const Query& q) {
  return q.along({q.axis - q.rank + q.rank_of(0)}, q.axis >= q.rank - q.rank_of(0));
}

Result quantize(const Query& q) {
  return q.along({q.axis}, element_count(q.inputs[1]->shape.value()) == 1);
}

Result softmax(const Query& q) {
  return q.along({q.axis},
                 q.node.opset < 13 ? q.axis < q.working_axis(1) : q.axis != q.working_axis(-1));
}

Result layer_norm(const Query& q) {
  const int first = q.working_axis(-1);
  for (std::size_t i = 1; i < q.inputs.size(); ++i) {
    if (q.inputs[i] != nullptr && q.rank_of(i) > q.rank - first) return std::nullopt;
  }
  return q.along({q.axis}, q.axis < first);
}

Result off_last_axis(const Query& q) { return q.along({q.axis}, q.axis != q.working_axis(-1)); }

Result split(const Query& q) { return q.along({q.axis}, q.axis != q.working_axis(0)); }

Result all_off_axis(const Query& q) {
  return q.along(std::vector(q.inputs.size(), q.axis), q.axis != q.working_axis(0));
}

Result cumulative_sum(const Query& q) {
  const auto axis = constant_ints(q.inputs, 1);
  return q.along({q.axis},
                 axis && axis->size() == 1 && normalize_axis(axis->front(), q.rank) != q.axis);
}

Result transpose(const Query& q) {
  std::vector<std::int64_t> reversed(q.rank);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return q.along({static_cast<int>(q.node.get_ints("perm", reversed).at(q.axis))});
}

Result slice(const Query& q) {
  const SliceAxis taken = slice_axes(q.node, q.inputs, q.inputs[0]->shape.value())[q.axis];
  return q.along({q.axis}, taken.step == 1 || taken.count == 1);
}

Result pad(const Query& q) {
  const auto pads = constant_ints(q.inputs, 1).value_or(q.node.get_ints("pads"));
  return q.along({q.axis}, operand(q.inputs, 3) == nullptr && std::ssize(pads) == 2L * q.rank &&
                               pads[q.axis] == 0 && pads[q.rank + q.axis] == 0);
}

Result gather(const Query& q) {
  const int first = q.working_axis(0);
  const int count = q.rank_of(1);
  if (q.axis < first) return q.along({q.axis});
  if (q.axis >= first + count) return q.along({q.axis - count + 1});
  return q.along({FreeAxis::kShared, q.axis - first});
}

Result reduce(const Query& q) {
  auto reduced = reduced_axes(q.node, q.inputs, q.rank_of(0));
  if (!reduced) return std::nullopt;
  if (q.node.op.starts_with("Arg")) {
    reduced->assign(reduced->size(), false);
    (*reduced)[q.working_axis(0)] = true;
  }
  if (q.node.get_int("keepdims", 1) != 0) return q.along({q.axis}, !(*reduced)[q.axis]);
  for (int axis = 0, kept = 0; axis < std::ssize(*reduced); ++axis) {
    if (!(*reduced)[axis] && kept++ == q.axis) return q.along({axis});
  }
  return std::nullopt;
}

Result matrix_product(const Query& q) {
  if (q.rank_of(0) < 2 || q.rank_of(1) < 2) return std::nullopt;
  if (q.axis == q.rank - 2) return q.along({q.rank_of(0) - 2});
  if (q.axis == q.rank - 1) return q.along({FreeAxis::kShared, q.rank_of(1) - 1});
  return broadcasting(q);
}

Result gemm(const Query& q) {
  const Value* addend = operand(q.inputs, 2);
  const bool addend_has_rows = addend != nullptr && q.rank_of(2) == 2 &&
                               !(addend->constant && addend->constant->shape()[0] == 1);
  return q.along({q.node.get_int("transA", 0) != 0 ? 1 : 0, FreeAxis::kShared,
                  addend_has_rows ? 0 : FreeAxis::kShared},
                 q.axis == 0);
}

Result resize(const Query& q) {
  if (q.axis != 0 || q.inputs[0]->shape.value()[0] != 1) return std::nullopt;
  if (q.node.has("axes")) {
    const auto is_first = [&](std::int64_t axis) { return normalize_axis(axis, q.rank) == 0; };
    return q.along({0}, std::ranges::none_of(q.node.get_ints("axes"), is_first));
  }
  // These move a position even at a scale of 1.
  const std::string mapping = q.node.get_string("coordinate_transformation_mode", "");
  const bool rounds_down = q.node.get_string("mode", "nearest") == "nearest" &&
                           q.node.get_string("nearest_mode", "floor").ends_with("floor");
  if (mapping == "tf_crop_and_resize" || (mapping == "tf_half_pixel_for_nn" && !rounds_down) ||
      q.node.get_string("keep_aspect_ratio_policy", "stretch") != "stretch") {
    return std::nullopt;
  }
  const Value* scales = operand(q.inputs, q.node.opset < 11 ? 1 : 2);
  if (scales == nullptr || !scales->constant || scales->constant->size() == 0) return q.along({0});
  return q.along({0}, to_vector<float>(*scales->constant)[0] == 1);
}

using Rule = Result (*)(const Query& q);

std::unordered_map<std::string, Rule> make_rules() {
  const std::initializer_list<std::pair<Rule, const char*>> families{
      {any_axis,
       "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Elu Erf Exp "
       "Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not "
       "Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan "
       "Tanh ThresholdedRelu Tile"},
      {broadcasting,
       "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less "
       "LessOrEqual Max Mean Min Mod Mul Or Pow PRelu Sub Sum Where Xor"},
      {first_axis,
       "AveragePool BatchNormalization Conv ConvTranspose DepthToSpace GlobalAveragePool "
       "GlobalLpPool GlobalMaxPool GroupNormalization InstanceNormalization LpPool LRN MaxPool "
       "SpaceToDepth"},
      {reduce,
       "ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean "
       "ReduceMin ReduceProd ReduceSum ReduceSumSquare"},
      {all_off_axis, "Concat GatherElements ScatterElements"},
      {cumulative_sum, "CumSum"},
      {expand, "Expand"},
      {first_axis_of_two, "GridSample"},
      {gather, "Gather"},
      {gemm, "Gemm"},
      {layer_norm, "LayerNormalization RMSNormalization"},
      {matrix_product, "MatMul"},
      {off_last_axis, "LpNormalization TopK"},
      {pad, "Pad"},
      {quantize, "DequantizeLinear QuantizeLinear"},
      {resize, "Resize Upsample"},
      {slice, "Slice"},
      {softmax, "Hardmax LogSoftmax Softmax"},
      {split, "Split"},
      {transpose, "Transpose"}};
  std::unordered_map<std::string, Rule> rules;
  for (const auto& [rule, ops] : families) {
    std::istringstream names(ops);
    for (std::string op; names >> op;) rules[op] = rule;
  }
  return rules;
}

}  // namespace

std::optional<FreeAxis> free_axis(const Graph& graph, const Node& node, int axis) {
  static const std::unordered_map<std::string, Rule> rules = make_rules();
  const auto rank = static_cast<int>(graph[node.outputs[0]].shape.value().size());
  const Query query{node, operands_of(graph, node), rank, axis};
  if (node.domain == kNativeDomain && node.op == "EfficientNMS_TRT")
    return first_axis_of_two(query);
  const auto rule = rules.find(node.op);
  if (!node.domain.empty() || rule == rules.end()) return std::nullopt;
  return rule->second(query);
}

}  // namespace foveal
