#include "graph/row_tracker.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/native_op.h"

namespace foveal {
namespace {

constexpr int kMixed = -1;

constexpr std::string_view kElementwise =
    " Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr"
    " BitwiseXor Cast CastLike Ceil Celu Clip Cos Cosh Div Dropout Elu Equal Erf Exp Floor Gelu"
    " Greater GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual"
    " Log Max Mean Min Mish Mod Mul Neg Not Or PRelu Pow Reciprocal Relu Round Selu Shrink Sigmoid"
    " Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor ";
constexpr std::string_view kPerImage =
    " AveragePool BatchNormalization Conv ConvInteger ConvTranspose DepthToSpace GlobalAveragePool"
    " GlobalLpPool GlobalMaxPool GroupNormalization InstanceNormalization LRN LpPool MaxPool"
    " QLinearConv SpaceToDepth ";

bool among(const Node& node, std::string_view names) {
  return node.domain.empty() && names.find(" " + node.op + " ") != std::string_view::npos;
}

int axis_if(bool apart, int axis) { return apart ? axis : kMixed; }

}  // namespace

RowTracker::RowTracker(const Graph& graph, const std::vector<bool>& batched, std::int64_t rows)
    : graph_(graph), uses_(graph), rows_(rows), strides_(graph.values.size()) {
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    if (batched[i]) strides_[graph.inputs[i]] = row_major_strides(shape(graph.inputs[i]))[0];
  }
}

bool RowTracker::leads(ValueId id) const {
  return has_rows(id) && shape(id)[0] == rows_ && place_of(id) == Place{};
}

std::optional<RowTracker::Place> RowTracker::place_of(ValueId id) const {
  const Shape strides = row_major_strides(shape(id));
  for (int axis = 0; axis < rank(id); ++axis) {
    const std::int64_t inner = strides_[id] / strides[axis];
    if (strides_[id] % strides[axis] == 0 && shape(id)[axis] % (inner * rows_) == 0) {
      return Place{axis, inner};
    }
  }
  return std::nullopt;
}

bool RowTracker::fits(ValueId id, Place place) const {
  if (has_rows(id)) return place_of(id) == place;
  if (id == kNoValue || place.axis < 0 || shape(id)[place.axis] == 1) return true;
  if (const Tensor* constant = graph_.constant(id)) {
    if (shape(id)[place.axis] % (place.inner * rows_) != 0) return false;
    const std::size_t row =
        row_major_strides(shape(id))[place.axis] * place.inner * size_of(constant->dtype());
    const auto* bytes = static_cast<const char*>(constant->data());
    for (std::size_t at = 0; at < constant->bytes(); at += row * rows_) {
      if (std::memcmp(bytes + at, bytes + at + row, row * (rows_ - 1)) != 0) return false;
    }
    return true;
  }
  if (uses_.producer(id) < 0) return false;
  const Node& producer = graph_.nodes[uses_.producer(id)];
  if (!among(producer, " Expand Tile ")) return producer.is("ConstantOfShape");
  const ValueId from = producer.inputs[0];
  const int axis = place.axis - rank(id) + rank(from);
  return axis < 0 || shape(from)[axis] == 1;
}

bool RowTracker::follow(const Node& node) {
  const auto batched = [this](ValueId id) { return has_rows(id); };
  if (std::ranges::any_of(node.captures, batched)) return false;
  const auto source = std::ranges::find_if(node.inputs, batched);
  if (source == node.inputs.end()) return true;
  const auto known = [this](ValueId id) { return id == kNoValue || graph_[id].is_static(); };
  if (!std::ranges::all_of(node.inputs, known) || !std::ranges::all_of(node.outputs, known)) {
    return false;
  }
  if (among(node, " Flatten Reshape Squeeze Unsqueeze ")) {
    strides_[node.outputs[0]] = strides_[*source];
    return *source == node.inputs[0];
  }
  const std::optional<Place> at = place_of(*source);
  const int axis = at ? result_axis(node, *source, *at) : kMixed;
  if (!at || axis < 0) return false;
  return std::ranges::all_of(node.outputs, [&](ValueId id) {
    if (id == kNoValue) return true;
    if (axis >= rank(id) || shape(id)[axis] != shape(*source)[at->axis]) return false;
    strides_[id] = row_major_strides(shape(id))[axis] * at->inner;
    return true;
  });
}

int RowTracker::result_axis(const Node& node, ValueId source, Place at) const {
  const auto all_fit = [&](const auto& axis_in) {
    return std::ranges::all_of(node.inputs, [&](ValueId id) {
      return id == kNoValue || fits(id, {axis_in(id), at.inner});
    });
  };
  const auto same_axis = [&](ValueId) { return at.axis; };
  if (among(node, kElementwise)) {
    const auto from_right = [&](ValueId id) { return at.axis - rank(source) + rank(id); };
    return axis_if(all_fit(from_right), from_right(node.outputs[0]));
  }
  if (among(node, " Concat GatherElements ScatterElements ")) {
    const int along = normalize_axis(node.get_int("axis", 0), rank(source));
    return axis_if(along != at.axis && all_fit(same_axis), at.axis);
  }
  if (node.is("GridSample") || node.op.starts_with("EfficientNMS")) {
    return axis_if(at.axis == 0 && all_fit(same_axis), 0);
  }
  if (const NativeOp* native = find_native_op(node); native != nullptr && native->per_image) {
    const auto in_order = [this](ValueId id) { return !has_rows(id) || leads(id); };
    return axis_if(std::ranges::all_of(node.inputs, in_order), 0);
  }
  if (among(node, " Gemm MatMul MatMulInteger ")) return of_product(node, source, at);
  if (node.is("Einsum")) return of_einsum(node, source, at);
  if (node.is("Gather") && source != node.inputs[0]) {
    return normalize_axis(node.get_int("axis", 0), rank(node.inputs[0])) + at.axis;
  }
  const bool others = std::any_of(node.inputs.begin() + 1, node.inputs.end(),
                                  [this](ValueId id) { return has_rows(id); });
  return others ? kMixed : of_first_operand(node, at.axis);
}

int RowTracker::of_first_operand(const Node& node, int axis) const {
  const int count = rank(node.inputs[0]);
  const auto along = [&](int fallback) {
    return normalize_axis(node.get_int("axis", fallback), count);
  };
  if (among(node, kPerImage)) {
    // MaxPool's indices count from the start of the batch, and batch statistics span it.
    return axis_if(axis == 0 && node.outputs.size() == 1 && node.get_int("training_mode", 0) == 0,
                   0);
  }
  if (among(node, " Softmax LogSoftmax Hardmax ")) {
    return axis_if(node.opset < 13 ? axis < along(1) : axis != along(-1), axis);
  }
  if (among(node, " LayerNormalization RMSNormalization ")) return axis_if(axis < along(-1), axis);
  if (among(node, " LpNormalization TopK ")) return axis_if(axis != along(-1), axis);
  if (among(node, " QuantizeLinear DequantizeLinear ")) {
    const int scale_rank = rank(node.inputs[1]);
    return axis_if(scale_rank == 0 || shape(node.inputs[1]) == Shape{1} ||
                       (scale_rank == 1 && axis != along(1)),
                   axis);
  }
  if (node.is("Split")) return axis_if(axis != along(0), axis);
  if (node.is("Expand")) return axis - count + rank(node.outputs[0]);
  if (node.is("Gather")) {
    return axis_if(axis != along(0), axis < along(0) ? axis : axis + rank(node.inputs[1]) - 1);
  }
  if (node.is("Transpose")) {
    const auto order = node.get_ints("perm");
    return order.empty() ? count - 1 - axis
                         : static_cast<int>(std::ranges::find(order, axis) - order.begin());
  }
  if (node.op.starts_with("Reduce") || among(node, " ArgMax ArgMin CumSum ")) {
    return of_reduction(node, axis);
  }
  return of_window(node, axis);
}

/// follow() checks that the axis keeps its size, which leaves only ways to move along it.
int RowTracker::of_window(const Node& node, int axis) const {
  const int count = rank(node.inputs[0]);
  const auto position = [&](const std::vector<std::int64_t>& axes) -> std::size_t {
    if (axes.empty()) return axis;
    return std::ranges::find_if(axes, [&](auto a) { return normalize_axis(a, count) == axis; }) -
           axes.begin();
  };
  if (node.is("Slice")) {
    const auto steps = ints(node, "steps", 4);
    const std::size_t i = position(ints(node, "axes", 3));
    // An end that reaches past a small batch would cut a large one short.
    const auto ends = ints(node, "ends", 2);
    const auto starts = ints(node, "starts", 1);
    if (i >= ends.size()) return axis;
    const bool whole = ends[i] == shape(node.inputs[0])[axis] || ends[i] >= INT32_MAX;
    return axis_if(starts[i] == 0 && whole && (steps.empty() || steps[i] == 1), axis);
  }
  if (node.is("Pad")) {
    const auto pads = ints(node, "pads", 1);
    const std::size_t i = position(ints(node, "axes", 3));
    return axis_if(i >= pads.size() / 2 || pads[i] == 0, axis);
  }
  const bool crops = node.get_string("coordinate_transformation_mode", "") == "tf_crop_and_resize";
  return axis_if(among(node, " Resize Tile Upsample ") && !crops, axis);
}

int RowTracker::of_reduction(const Node& node, int axis) const {
  const int count = rank(node.inputs[0]);
  const auto axes =
      node.op.starts_with("Arg") ? std::vector{node.get_int("axis", 0)} : ints(node, "axes", 1);
  int before = 0;
  for (const std::int64_t reduced : axes) {
    if (normalize_axis(reduced, count) == axis) return kMixed;
    if (normalize_axis(reduced, count) < axis) ++before;
  }
  return axis_if(!axes.empty(), rank(node.outputs[0]) == count ? axis : axis - before);
}

int RowTracker::of_product(const Node& node, ValueId source, Place at) const {
  const ValueId left = node.inputs[0];
  const ValueId right = node.inputs[1];
  const ValueId third = node.input(2);
  if (node.is("Gemm")) {
    const bool bias_fits = third == kNoValue || fits(third, {rank(third) - 2, at.inner});
    return axis_if(
        source == left && !has_rows(right) && at.axis == node.get_int("transA", 0) && bias_fits, 0);
  }
  if (rank(left) < 2 || has_rows(third) || has_rows(node.input(3))) return kMixed;
  if (rank(right) < 2) return axis_if(!has_rows(right) && at.axis < rank(left) - 1, at.axis);
  const int back = rank(source) - at.axis;
  const auto operand_fits = [&](ValueId id) { return fits(id, {rank(id) - back, at.inner}); };
  const bool apart =
      back > 2 ? operand_fits(left) && operand_fits(right) : !has_rows(back == 2 ? right : left);
  return axis_if(apart, rank(node.outputs[0]) - back);
}

int RowTracker::of_einsum(const Node& node, ValueId source, Place at) const {
  std::string equation = node.get_string("equation");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  if (arrow == std::string::npos || equation.find('.') != std::string::npos) return kMixed;
  std::vector<std::string> terms(1);
  for (const char c : equation.substr(0, arrow)) {
    if (c == ',') {
      terms.emplace_back();
    } else {
      terms.back() += c;
    }
  }
  const char letter =
      terms.at(std::ranges::find(node.inputs, source) - node.inputs.begin()).at(at.axis);
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const auto axis = static_cast<int>(terms.at(i).find(letter));
    if (std::ranges::count(terms[i], letter) > 1 || !fits(node.inputs[i], {axis, at.inner})) {
      return kMixed;
    }
  }
  return static_cast<int>(equation.substr(arrow + 2).find(letter));
}

std::vector<std::int64_t> RowTracker::ints(const Node& node, const char* attribute,
                                           std::size_t input) const {
  if (node.input(input) == kNoValue) return node.get_ints(attribute);
  const Tensor* constant = graph_.constant(node.input(input));
  if (constant == nullptr) fail("{} computes its {} at run time", node.label(), attribute);
  return to_vector<std::int64_t>(*constant);
}

}  // namespace foveal
