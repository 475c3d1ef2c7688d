// The trace itself, and the operators that compute.
#include "tasks/reading/tracer.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/ops/op_info.h"
#include "graph/propagate.h"
#include "tasks/model_outputs.h"
#include "tasks/side_inputs.h"
#include "vision/efficient_nms.h"

namespace foveal::reading {
namespace {

using Kind = Term::Kind;

constexpr int kDeepestTrace = 400;
constexpr std::int64_t kMostSteps = 1 << 20;
/// The most elements of a ReduceSum that are followed: enough for ImageNet-21k's softmax.
constexpr std::int64_t kLongestSum = 1 << 15;
constexpr std::int64_t kLargestConversion = 8;
/// The columns of NonMaxSuppression's result are the image, the class and the box.
constexpr std::int64_t kNmsClassColumn = 1;

TermPtr unknown_term() { return std::make_shared<Term>(); }

/// Where the data sets the number of rows, the first stands for all. A last axis is left alone,
/// since it may be rows and columns flattened.
bool fit_index(const Shape& shape, Index& index) {
  if (index.size() != shape.size()) {
    if (std::ranges::count(index, 0) != std::ssize(index)) return false;
    index.assign(shape.size(), 0);
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0 && axis + 1 < shape.size()) index[axis] = 0;
    if (index[axis] < 0 || (shape[axis] >= 0 && index[axis] >= shape[axis])) return false;
  }
  return true;
}

double element_of(const Tensor& tensor, const Index& index) {
  std::int64_t flat = 0;
  for (std::size_t axis = 0; axis < index.size(); ++axis)
    flat = flat * tensor.shape()[axis] + index[axis];
  const auto size = static_cast<std::int64_t>(tensor.size());
  return to_vector<double>(tensor.reshaped({size}).rows(flat, flat + 1))[0];
}

bool is_mask(const Term& term) {
  return is_any(term.node,
                {"Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "And", "Or", "Not"});
}

/// Of two alternatives, the one that is not padding. Null if neither is.
TermPtr real_one(const TermPtr& a, const TermPtr& b) {
  if (a->freedom != b->freedom) return a->freedom > b->freedom ? a : b;
  // Floor division and negative indices are spelled as a number, or that number corrected.
  const auto corrects = [](const TermPtr& one, const TermPtr& other) {
    return one == other || ((one->op == "Add" || one->op == "Sub") && one->args.at(0) == other &&
                            Formula(other).has_leaf(Kind::position));
  };
  if (a->freedom > 0) return corrects(a, b) ? b : corrects(b, a) ? a : nullptr;
  // The DETRs set the anchors at the border to zero, to infinity, or to the largest float.
  const auto pads = [](const TermPtr& term) {
    return std::abs(term->value) > 6e4 ? 2 : term->value == 0 ? 1 : 0;
  };
  return pads(a) == pads(b) ? nullptr : pads(a) > pads(b) ? b : a;
}

}  // namespace

Shape Tracer::Element::shape_of(ValueId id, std::size_t rank) const {
  return id == kNoValue ? Shape() : scope.graph[id].shape.value_or(Shape(rank, -1));
}

Shape Tracer::Element::input_shape(std::size_t input, std::size_t rank) const {
  return shape_of(node.input(input), rank);
}

TermPtr Tracer::Element::leaf(Kind kind, std::int64_t count) const {
  return std::make_shared<Term>(
      Term{.kind = kind, .count = count, .node = &node, .shape = shape(), .index = index});
}

void Tracer::Scope::forget() {
  traced.clear();
  for (const auto& child : children) child.second->forget();
}

Tracer::Tracer(const Graph& graph) : root_{graph, Uses(graph)}, steps_left_(kMostSteps) {}

Formula Tracer::trace(std::size_t output, Index index, double fraction) {
  if (std::exchange(fraction_, fraction) != fraction) root_.forget();
  return Formula(term_at(root_, root_.graph.outputs.at(output), std::move(index)));
}

TermPtr Tracer::term_at(Scope& scope, ValueId id, Index index) {
  if (id == kNoValue || depth_ >= kDeepestTrace || --steps_left_ < 0) return unknown_term();
  const Value& value = scope.graph[id];
  if (value.constant) {
    const bool fits = fit_index(value.constant->shape(), index);
    return fits ? number(element_of(*value.constant, index)) : unknown_term();
  }
  if (value.shape && !fit_index(*value.shape, index)) return unknown_term();
  TermPtr& term = scope.traced[{id, index}];
  if (term) return term;

  ++depth_;
  if (const int producer = scope.uses.producer(id); producer >= 0) {
    const Node& node = scope.graph.nodes[producer];
    const std::size_t output = std::ranges::find(node.outputs, id) - node.outputs.begin();
    const Element at{scope, node, output, index};
    try {
      term = follow(at);
    } catch (const InvalidInput&) {
      term = nullptr;  // An axis is out of range, because a rank was not known.
    } catch (const std::out_of_range&) {
      term = nullptr;
    }
    if (!term) term = at.leaf(Kind::unknown);
  } else {
    term = from_outside(scope, id, index);
  }
  --depth_;
  return term;
}

TermPtr Tracer::from_outside(Scope& scope, ValueId id, const Index& index) {
  if (scope.parent == nullptr && side_input_of(scope.graph[id]) == SideInput::mask)
    return number(1);
  const std::vector<ValueId>& captures = scope.graph.captures;
  const auto found = std::ranges::find(captures, id);
  if (found == captures.end() || scope.parent == nullptr) return unknown_term();
  return term_at(*scope.parent, scope.owner->captures[found - captures.begin()], index);
}

TermPtr Tracer::input_at(const Element& at, std::size_t input, Index index) {
  return term_at(at.scope, at.node.input(input), std::move(index));
}

TermPtr Tracer::broadcast(const Element& at, std::size_t input) {
  const Shape shape = at.input_shape(input, at.index.size());
  Index index(shape.size());
  for (std::size_t back = 1; back <= std::min(shape.size(), at.index.size()); ++back) {
    if (shape[shape.size() - back] != 1)
      index[shape.size() - back] = at.index[at.index.size() - back];
  }
  return input_at(at, input, std::move(index));
}

TermPtr Tracer::pick(const Element& at, std::size_t input, Index index,
                     const std::vector<int>& axes) {
  const Shape shape = at.input_shape(input, index.size());
  for (const int axis : axes) {
    const auto size = static_cast<double>(std::max<std::int64_t>(shape.at(axis), 0));
    index.at(axis) = static_cast<std::int64_t>(fraction_ * size);
  }
  TermPtr term = input_at(at, input, std::move(index));
  for (const int axis : axes) {
    if (shape[axis] != 1) term = operation(kPick, {term}, shape[axis]);
  }
  return term;
}

TermPtr Tracer::follow(const Element& at) {
  const Node& node = at.node;
  if (node.op == vision::kEfficientNms) return follow_efficient_nms(at);
  if (!node.domain.empty()) return nullptr;
  if (op_info(node).kind == OpKind::product) return follow_layer(at);
  if (node.is("If") || node.is("Loop")) return follow_subgraph(at);
  if (node.op.starts_with("Reduce")) return follow_reduction(at);
  if (node.is("ArgMax")) return at.leaf(Kind::class_index);
  if (node.is("NonMaxSuppression")) {
    return at.leaf(at.index.at(1) == kNmsClassColumn ? Kind::class_index : Kind::row_index);
  }
  if (node.is("NonZero")) {
    return at.leaf(Kind::position, at.input_shape(0, at.index.at(0) + 1).at(at.index[0]));
  }
  if (node.is("TopK")) {
    const int axis = normalize_axis(node.get_int("axis", -1), at.index.size());
    if (at.output == 0) return pick(at, 0, at.index, {axis});
    return at.leaf(Kind::position, at.input_shape(0, at.index.size()).at(axis));
  }
  if (TermPtr term = follow_arithmetic(at)) return term;
  return follow_move(at);
}

TermPtr Tracer::follow_arithmetic(const Element& at) {
  const Node& node = at.node;
  const auto is_whole = [&](ValueId id) {
    return !is_float(at.scope.graph[id].dtype.value_or(DType::f32));
  };
  if (node.is("Cast") || node.is("CastLike")) {
    const TermPtr term = broadcast(at, 0);
    const bool rounds = is_whole(node.outputs[0]) && !is_whole(node.input(0)) && !is_mask(*term);
    return rounds ? operation("Floor", {term}) : term;
  }
  // Rounding to a few bits does not change what a number means.
  if (node.is("QuantizeLinear") || node.is("DequantizeLinear")) {
    // An output that stays an integer would need its scale.
    if (node.is("QuantizeLinear") && at.scope.uses.is_output(node.outputs[0])) return nullptr;
    TermPtr term = broadcast(at, 0);
    if (node.is("QuantizeLinear") || at.scope.graph.constant(node.input(0)) == nullptr) return term;
    const bool has_one_scale = at.input_shape(1, 0).empty() || at.input_shape(1, 0) == Shape{1};
    const int axis = has_one_scale ? 0 : normalize_axis(node.get_int("axis", 1), at.index.size());
    const Index channel{has_one_scale ? 0 : at.index[axis]};
    const TermPtr zero = node.input(2) == kNoValue ? number(0) : input_at(at, 2, channel);
    return operation("Mul", {operation("Sub", {term, zero}), input_at(at, 1, channel)});
  }
  if (node.is("Clip")) {
    TermPtr term = broadcast(at, 0);
    for (const std::size_t input : {1, 2}) {
      const char* name = input == 1 ? "min" : "max";
      if (!node.has(name) && node.input(input) == kNoValue) continue;
      const TermPtr bound = node.has(name) ? number(node.get_float(name)) : input_at(at, input, {});
      if (bound->freedom == 0) term = operation(input == 1 ? "Max" : "Min", {term, bound});
    }
    return term;
  }
  // Some DETRs measure the picture by its mask, which is the same everywhere.
  if (node.is("Not") || node.is("Resize")) {
    const TermPtr term =
        node.is("Not") ? broadcast(at, 0) : input_at(at, 0, Index(at.index.size()));
    if (term->freedom > 0) return nullptr;
    return node.is("Not") ? number(term->value == 0 ? 1 : 0) : term;
  }
  if (node.is("Where")) return real_one(broadcast(at, 1), broadcast(at, 2));
  if (node.is("Softmax") || node.is("LogSoftmax")) {
    const Shape shape = at.shape();
    const int axis = normalize_axis(node.get_int("axis", node.opset < 13 ? 1 : -1), shape.size());
    const TermPtr share = operation("Softmax", {broadcast(at, 0)}, shape[axis]);
    return node.is("Softmax") ? share : operation("Log", {share});
  }
  if (!is_operation(node.op)) return nullptr;

  std::vector<TermPtr> args;
  args.reserve(node.inputs.size());
  for (std::size_t input = 0; input < node.inputs.size(); ++input)
    args.push_back(broadcast(at, input));
  if (node.is("Mul")) {
    // A mask only blanks the rows that are dropped.
    for (const std::size_t side : {0, 1}) {
      if (is_mask(*args.at(side))) return args.at(1 - side)->freedom > 0 ? args[1 - side] : nullptr;
    }
  }
  if (node.is("Sub") && args.at(0)->op == "Floor" && is_mask(*args.at(1))) return args[0];
  const TermPtr term = operation(node.op, std::move(args));
  return node.is("Div") && is_whole(node.outputs[0]) ? operation("Floor", {term}) : term;
}

TermPtr Tracer::follow_reduction(const Element& at) {
  const Node& node = at.node;
  const std::optional<Shape>& shape = at.scope.graph[node.input(0)].shape;
  if (!shape || !is_any(&node, {"ReduceMax", "ReduceSum"})) return nullptr;
  const auto reduced = reduced_axes(node, operands_of(at.scope.graph, node), shape->size());
  if (!reduced || std::ranges::count(*reduced, true) != 1) return nullptr;
  const auto axis = std::find(reduced->begin(), reduced->end(), true) - reduced->begin();
  Index index = at.index;
  if (index.size() + 1 == shape->size()) index.insert(index.begin() + axis, 0);
  const std::int64_t count = (*shape)[axis];
  if (node.is("ReduceMax")) return operation("ReduceMax", {input_at(at, 0, index)}, count);
  if (count < 1 || count > kLongestSum) return nullptr;
  std::vector<TermPtr> parts;
  for (index.at(axis) = 0; index[axis] < count; ++index[axis])
    parts.push_back(input_at(at, 0, index));
  return operation("ReduceSum", std::move(parts), count);
}

/// YOLOv7 turns a centre and a size into corners with a small matrix, two entries to a column.
TermPtr Tracer::follow_conversion(const Element& at) {
  const Shape matrix = at.input_shape(1, 0);
  if (!at.node.is("MatMul") || matrix.size() != 2 || matrix[0] > kLargestConversion) return nullptr;
  std::vector<TermPtr> parts;
  Index index = at.index;
  for (std::int64_t row = 0; row < matrix[0]; ++row) {
    const TermPtr weight = input_at(at, 1, {row, at.index.at(at.index.size() - 1)});
    if (weight->freedom > 0) return nullptr;
    index.back() = row;
    if (weight->value != 0) parts.push_back(operation("Mul", {input_at(at, 0, index), weight}));
  }
  return parts.size() > 2 || matrix[0] < 4 ? nullptr : operation("Add", std::move(parts));
}

/// A layer is a leaf, unless it only takes the mean of a softmax's bins, as DFL does.
TermPtr Tracer::follow_layer(const Element& at) {
  if (TermPtr term = follow_conversion(at)) return term;
  const Shape weights = at.input_shape(1, 0);
  const Shape input = at.input_shape(0, 0);
  const bool is_vector =
      !weights.empty() && std::ranges::count(weights, 1) + 1 == std::ssize(weights);
  if (is_vector && !input.empty() && is_any(&at.node, {"Conv", "MatMul", "Gemm"})) {
    Index index = at.index;
    index.resize(input.size());
    const TermPtr bin = input_at(at, 0, std::move(index));
    const std::int64_t bins = std::ranges::max(weights);
    if (Formula(bin).softmax_size() == bins) {
      return operation("Mul", {bin, number(static_cast<double>(bins))});
    }
  }
  return at.leaf(Kind::layer);
}

TermPtr Tracer::follow_subgraph(const Element& at) {
  const auto within = [&](std::string_view name, std::size_t output, const Index& index) {
    const Graph& graph = at.node.get_graph(name);
    std::unique_ptr<Scope>& scope = at.scope.children[&graph];
    if (!scope) scope = std::make_unique<Scope>(Scope{graph, Uses(graph), &at.scope, &at.node});
    return term_at(*scope, graph.outputs.at(output), index);
  };
  if (at.node.is("If")) {
    const TermPtr a = within("then_branch", at.output, at.index);
    const TermPtr b = within("else_branch", at.output, at.index);
    // Such as rows that are cut to a limit in one branch, and padded to it in the other.
    if (a->freedom == b->freedom) return Formula(a).has_leaf(Kind::unknown) ? b : a;
    return real_one(a, b);
  }
  // A loop over the images stacks its trips' results. What it carries cannot be followed.
  if (at.output + 2 < at.node.inputs.size() || at.index.empty()) return nullptr;
  return within("body", at.output + 1, Index(at.index.begin() + 1, at.index.end()));
}

TermPtr Tracer::follow_efficient_nms(const Element& at) {
  const auto nms = vision::EfficientNms::from_node(at.node);
  const auto kept = [&](std::size_t input, std::int64_t column) {
    Index index(at.input_shape(input, 3).size());
    index.at(index.size() - 1) = column;
    return pick(at, input, std::move(index), {1});
  };
  if (at.output == 3) return at.leaf(Kind::class_index);
  if (at.output == 2) return nms.logits ? operation("Sigmoid", {kept(1, 0)}) : kept(1, 0);
  if (at.output == 0) return nullptr;

  const std::int64_t column = at.index.at(2);
  const bool has_anchors = at.node.input(2) != kNoValue;
  if (nms.rule.coding == vision::BoxCoding::corners) {
    return has_anchors ? operation("Add", {kept(0, column), kept(2, column)}) : kept(0, column);
  }
  TermPtr centre = kept(0, column % 2);
  TermPtr size = kept(0, column % 2 + 2);
  if (has_anchors) {
    const TermPtr anchor_size = kept(2, column % 2 + 2);
    centre = operation("Add", {operation("Mul", {centre, anchor_size}), kept(2, column % 2)});
    size = operation("Mul", {operation("Exp", {size}), anchor_size});
  }
  return operation("Add", {centre, operation("Mul", {size, number(column < 2 ? -0.5 : 0.5)})});
}

}  // namespace foveal::reading
