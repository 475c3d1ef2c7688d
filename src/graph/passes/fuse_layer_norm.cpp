// LayerNormalization and RMSNormalization, from the arithmetic that spells them.

#include <algorithm>
#include <cstdint>

#include "core/convert.h"
#include "core/shape.h"
#include "graph/pass.h"
#include "graph/passes/numbers.h"
#include "graph/passes/sized.h"
#include "graph/propagate.h"

namespace foveal {
namespace {

constexpr int kLayerNormOpset = 17;
constexpr int kRmsNormOpset = 23;

/// The axes from `first` up to `end`.
struct AxisRun {
  int first;
  int end;

  bool operator==(const AxisRun&) const = default;
};

/// Nothing unless the mean keeps its axes, and they are neighbours.
std::optional<AxisRun> averaged_axes(const Graph& graph, const Node& mean) {
  const std::optional<Shape>& shape = graph[mean.inputs[0]].shape;
  if (!shape || mean.get_int("keepdims", 1) == 0) return std::nullopt;
  const auto reduced = reduced_axes(mean, operands_of(graph, mean), shape->size());
  if (!reduced) return std::nullopt;
  const auto first = std::find(reduced->begin(), reduced->end(), true);
  const auto end = std::find(first, reduced->end(), false);
  if (first == end || std::find(end, reduced->end(), true) != reduced->end()) return std::nullopt;
  return AxisRun{static_cast<int>(first - reduced->begin()),
                 static_cast<int>(end - reduced->begin())};
}

struct Norm {
  ValueId x;
  AxisRun axes;
  bool is_centred;
  double epsilon;
  ValueId gain;
  ValueId offset;
};

/// `id` with only the normalized axes, if it is a constant that varies along no others.
std::optional<Tensor> along_axes(const Graph& graph, ValueId id, const Norm& norm) {
  const Tensor* tensor = graph.constant(id);
  const Shape& shape = graph[norm.x].shape.value();
  if (tensor == nullptr || tensor->shape().size() > shape.size()) return std::nullopt;
  const Shape own = padded_to_rank(tensor->shape(), shape.size());
  for (int axis = 0; axis < std::ssize(own); ++axis) {
    const bool is_normalized = norm.axes.first <= axis && axis < norm.axes.end;
    if (own[axis] != 1 && (!is_normalized || shape[axis] == 1)) return std::nullopt;
  }
  return tensor->reshaped({own.begin() + norm.axes.first, own.begin() + norm.axes.end});
}

/// If an `op` with such a constant is the only reader of the last of `results`, adds its output to
/// them and returns the constant.
ValueId absorb(Editor& editor, const Norm& norm, std::string_view op,
               std::vector<ValueId>& results) {
  const int index = editor.uses().only_consumer(results.back());
  if (index < 0 || !editor.node(index).is(op)) return kNoValue;
  const Node& reader = editor.node(index);
  const ValueId other = reader.inputs[reader.inputs[0] == results.back() ? 1 : 0];
  if (!along_axes(editor.graph(), other, norm)) return kNoValue;
  results.push_back(reader.outputs[0]);
  return other;
}

/// Which norms a pass takes.
enum class Scope : std::uint8_t {
  /// Layer norms. ONNX Runtime may have to run or fold the graph, and its older versions have no
  /// RMS norm.
  centred,
  /// Those whose weights give the row's size. It is compiled into the kernel, and for the others it
  /// may be the image's.
  weighted,
  all,
};

/// The sizes of the normalized axes, as the input or the weights give them. -1 where none does.
Shape normalized_shape(const Graph& graph, const Norm& norm, Scope scope) {
  const Shape& whole = graph[norm.x].shape.value();
  Shape shape(whole.begin() + norm.axes.first, whole.begin() + norm.axes.end);
  if (scope == Scope::weighted) std::ranges::fill(shape, -1);
  for (const ValueId id : {norm.gain, norm.offset}) {
    if (const auto weights = along_axes(graph, id, norm)) {
      shape = broadcast_shapes(shape, weights->shape());
    }
  }
  return shape;
}

void replace_with_norm(Editor& editor, Node& node, Norm norm, Scope scope) {
  const Graph& graph = editor.graph();
  std::vector results{node.outputs[0]};
  if (norm.gain == kNoValue) norm.gain = absorb(editor, norm, "Mul", results);
  if (norm.offset == kNoValue && norm.is_centred)
    norm.offset = absorb(editor, norm, "Add", results);
  // ONNX Runtime does not broadcast the weights.
  const Shape shape = normalized_shape(graph, norm, scope);
  if (std::ranges::min(shape) < 1) return;
  for (std::size_t i = 1; i < results.size(); ++i)
    editor.remove(editor.uses().producer(results[i]));
  const ValueId result = results.back();

  const auto whole = [&](const Tensor& weights) {
    return add_expand(editor, editor.constant(weights), shape);
  };
  const Tensor one = convert(make_tensor(std::vector{1.0F}), graph[norm.x].dtype.value());
  std::vector inputs{norm.x, whole(along_axes(graph, norm.gain, norm).value_or(one))};
  if (const auto offset = along_axes(graph, norm.offset, norm)) inputs.push_back(whole(*offset));
  const auto rank = static_cast<int>(graph[norm.x].shape.value().size());
  // Both operators work on the last axes. Channels that come first go there and back.
  const bool moves = norm.axes.end < rank;
  Shape there = all_axes(rank);
  Shape back = there;
  std::rotate(there.begin() + norm.axes.first, there.begin() + norm.axes.end, there.end());
  for (int axis = 0; axis < rank; ++axis) back[there[axis]] = axis;
  if (moves) inputs[0] = editor.add("Transpose", {norm.x}, {{"perm", there}});

  Node fused{.op = norm.is_centred ? "LayerNormalization" : "RMSNormalization",
             .opset = std::max(node.opset, norm.is_centred ? kLayerNormOpset : kRmsNormOpset),
             .name = node.name,
             .inputs = inputs,
             .outputs = {result},
             .attributes = {{"axis", std::int64_t{norm.axes.first - norm.axes.end}},
                            {"epsilon", static_cast<float>(norm.epsilon)}}};
  if (moves) {
    editor.become("Transpose", editor.add_copy(std::move(fused)), {{"perm", back}});
    node.outputs = {result};
  } else {
    node = std::move(fused);
  }
}

/// (x - mean(x)) / sqrt(variance + epsilon) * gain + offset. Without the mean it is an RMS norm.
class NormPattern {
 public:
  std::optional<Norm> match(const Editor& editor, const Node& node) const {
    for (const Pattern* form : {&layer_norm_, &rms_norm_}) {
      for (const Match& match : form->matches(editor, node)) {
        if (auto norm = check(editor, node, match, form == &layer_norm_)) return norm;
      }
    }
    return std::nullopt;
  }

 private:
  static Pattern reciprocal_of(const Pattern& value) {
    const auto has_one = [](const Editor& editor, const Node& node) {
      return editor.scalar(node.inputs[0]) == 1.0;
    };
    return Pattern::either(Pattern("Reciprocal", {value}),
                           Pattern("Div", {Pattern(), value}, has_one));
  }

  Pattern inverse_deviation(const Pattern& variance) const {
    const Pattern padded("Add", {variance, epsilon_});
    return Pattern::either(reciprocal_of(Pattern("Sqrt", {padded})),
                           with_number("Pow", padded, -0.5));
  }

  Pattern divided(const Pattern& value, const Pattern& variance) const {
    const Pattern inverse = inverse_deviation(variance);
    return Pattern::either(
        Pattern("Div", {value, Pattern("Sqrt", {Pattern("Add", {variance, epsilon_})})}),
        Pattern("Mul", {value, Pattern::either(inverse, Pattern("Mul", {inverse, gain_}))}));
  }

  /// mean((x - mean(x))^2), or mean(x^2) - mean(x)^2, which may be kept from going below zero.
  Pattern variance() const {
    const Pattern difference("Sub", {mean_square_, square_of(mean_)});
    const auto stops_at_zero = [](const Editor& editor, const Node& node) {
      return node.inputs.size() > 1 && node.input(2) == kNoValue &&
             (editor.scalar(node.inputs[0]) == 0.0 || editor.scalar(node.inputs[1]) == 0.0);
    };
    const Pattern clamped =
        Pattern::either(Pattern("Clip", {difference}, stops_at_zero),
                        Pattern::either(Pattern("Max", {difference}, stops_at_zero),
                                        Pattern("Max", {Pattern(), difference}, stops_at_zero)));
    return Pattern::either(central_moment_, Pattern::either(difference, clamped));
  }

  /// As Keras has it: x * factor + (offset - mean(x) * factor).
  Pattern distributed() const {
    const Pattern factor("Mul", {inverse_deviation(variance()), gain_});
    const Pattern shift("Sub", {offset_, Pattern("Mul", {mean_, factor})});
    return {"Add", {Pattern("Mul", {x_, factor}), shift}};
  }

  std::optional<Norm> check(const Editor& editor, const Node& node, const Match& match,
                            bool is_centred) const {
    const Graph& graph = editor.graph();
    std::optional<AxisRun> axes;
    for (const Pattern* mean : {&mean_, &central_moment_, &mean_square_}) {
      if (match[*mean] == kNoValue) continue;
      const std::optional<AxisRun> own = averaged_axes(graph, *editor.producer(match[*mean]));
      if (!own || (axes && own != axes)) return std::nullopt;
      axes = own;
    }
    const Value& input = graph[match[x_]];
    const std::optional<Shape>& result = graph[node.outputs[0]].shape;
    const std::optional<double> epsilon = editor.scalar(match[epsilon_]);
    if (!epsilon || !input.shape || !result || result->size() != input.shape->size() ||
        (input.dtype != DType::f32 && input.dtype != DType::f16)) {
      return std::nullopt;
    }
    const Norm norm{match[x_], axes.value(), is_centred, *epsilon, match[gain_], match[offset_]};
    for (const ValueId id : {norm.gain, norm.offset}) {
      if (id != kNoValue && !along_axes(graph, id, norm)) return std::nullopt;
    }
    return norm;
  }

  Pattern x_;
  Pattern epsilon_;
  Pattern gain_;
  Pattern offset_;
  Pattern mean_{"ReduceMean", {x_}};
  Pattern centred_{"Sub", {x_, mean_}};
  Pattern central_moment_{"ReduceMean", {square_of(centred_)}};
  Pattern mean_square_{"ReduceMean", {square_of(x_)}};
  Pattern layer_norm_ = Pattern::either(divided(centred_, variance()), distributed());
  Pattern rms_norm_ = divided(x_, mean_square_);
};

void fuse_norms(Graph& graph, Scope scope) {
  static const NormPattern pattern;
  Editor::run(graph, [&](Editor& editor, Node& node) {
    if (!node.is("Div") && !node.is("Mul") && !node.is("Add")) return;
    const std::optional<Norm> norm = pattern.match(editor, node);
    if (norm && (norm->is_centred || scope != Scope::centred))
      replace_with_norm(editor, node, *norm, scope);
  });
}

void fuse_layer_norms(Graph& graph) { fuse_norms(graph, Scope::centred); }

template <Scope kScope>
void fuse_sized_norms(Graph& graph) {
  const std::size_t values = graph.values.size();
  fuse_norms(graph, kScope);
  if (graph.values.size() > values) propagate(graph, {});
}

const RegisterPass kFuseSizedNorms({"fuse_sized_norms", PassStage::gpu_sized,
                                    fuse_sized_norms<Scope::weighted>, "fuse-norms"});
const RegisterPass kFuseOtherNorms({"fuse_other_norms", PassStage::gpu_tuned,
                                    fuse_sized_norms<Scope::all>, "fuse-norms"});
const RegisterPass kFuseNorms({"fuse_layer_norms", PassStage::fuse, fuse_layer_norms,
                               "fuse-norms"});

}  // namespace
}  // namespace foveal
