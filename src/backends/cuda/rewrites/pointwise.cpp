// foveal.Pointwise(x, weights, bias, addend, more...) is a 1x1 convolution of x and the further
// inputs, as if they were concatenated. The addend, if any, is upsampled to the result and added.

#include <algorithm>

#include "backends/cuda/conv/convolution.h"
#include "backends/cuda/ops/resize.h"
#include "backends/cuda/plan/placement.h"
#include "backends/cuda/precision.h"
#include "backends/cuda/rewrites/layer.h"
#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/editor.h"
#include "graph/native_op.h"
#include "graph/onnx_io.h"
#include "graph/pass.h"

namespace foveal::cuda {
namespace {

constexpr std::size_t kAddend = 3;
/// A part with fewer channels fills only some of each 128-byte line of a Concat's result.
constexpr std::int64_t kLineChannels = 64;
/// Past this, cuDNN's lead on a wide input is worth more.
constexpr std::int64_t kMostChannels = 256;
/// For each multiprocessor. A smaller Concat stays in L2, where part lines cost nothing.
constexpr std::int64_t kLeastElements = 32 << 10;

void infer_pointwise(const Node& /*node*/, std::span<const Value* const> inputs,
                     std::span<Value> outputs) {
  Shape shape = shape_of(*inputs[0]);
  for (const Value* other : inputs.subspan(kAddend)) {
    if (other != nullptr && shape_of(*other)[0] != shape[0]) fail("their batches differ");
  }
  shape[1] = shape_of(*inputs[1])[0];
  outputs[0].dtype = inputs[0]->dtype;
  outputs[0].shape = shape;
}

void lower_pointwise(Lowering& op) {
  const Tensor& weights = op.host_input(1);
  Convolution conv;
  conv.x = op.input(0);
  conv.weights = Weights{weights, "", [weights] { return convert(weights, DType::f32); }};
  conv.bias = op.host_input(2);
  for (std::size_t index = kAddend + 1; index < op.node().inputs.size(); ++index) {
    conv.more_inputs.push_back(op.input(index));
  }
  const int sum = conv.epilogue.add_anchor();
  if (op.has_input(kAddend)) {
    const int addend = conv.epilogue.add_operand(op.input(kAddend));
    conv.epilogue.terms[addend].repeated = true;
    conv.epilogue.add_call("Add", {sum, addend}, DType::f32);
  }
  complete_epilogue(conv.epilogue, op);
  conv.y = op.output(0, channels_last(4));
  run_convolution(op, std::move(conv));
}

std::vector<ValueId> expand_pointwise(GraphBuilder& make, const Node& node) {
  const Value x = make.graph()[node.inputs[0]];
  const Shape weights = shape_of(make.graph()[node.inputs[1]]);
  std::vector<ValueId> parts{node.inputs[0]};
  parts.insert(parts.end(), node.inputs.begin() + kAddend + 1, node.inputs.end());
  const ValueId whole = make.add("Concat", parts, {{"axis", std::int64_t{1}}});
  const ValueId bias = make.add("Cast", {node.inputs[2]}, {{"to", onnx_type(type_of(x))}});
  const ValueId sums = make.add("Conv", {whole, node.inputs[1], bias});
  if (node.inputs[kAddend] == kNoValue) return {sums};
  Shape sizes = shape_of(x);
  sizes[1] = weights[0];
  const ValueId addend =
      make.add("Resize", {node.inputs[kAddend], kNoValue, kNoValue, make.ints(sizes)});
  return {make.add("Add", {sums, addend})};
}

const RegisterNativeOp kPointwise({.name = "Pointwise",
                                   .infer = infer_pointwise,
                                   .expand = expand_pointwise,
                                   .info = {.kind = OpKind::product, .batch = batch::per_image}});
const RegisterOperators kPointwiseOperator{{"foveal.Pointwise", {}, lower_pointwise, "", true}};

class Rewriter {
 public:
  Rewriter(Editor& editor, const PrecisionPlan& precisions, const PassContext& context)
      : editor_(editor), graph_(editor.graph()), precisions_(precisions), context_(context) {}

  void visit(Node& node) {
    if (node.is("Concat")) spare_concat(node);
    if (node.is("Add")) spare_addition(node);
  }

 private:
  std::int64_t channels_of(ValueId id) const { return shape_of(graph_[id])[1]; }

  bool is_half(ValueId id) const { return precisions_.values[id].type == DType::f16; }

  /// Only one that foveal's own fp16 kernels will run.
  std::optional<Layer> pointwise_layer(int index) const {
    if (index < 0 || precisions_.layers[index].precision != Precision::fp16) return std::nullopt;
    const Node& node = graph_.nodes[index];
    std::optional<Layer> layer = layer_of(graph_, node);
    if (!layer || !is_pointwise(*layer, node) || !has_lowering(node) || !is_half(node.outputs[0]))
      return std::nullopt;
    const Value& x = graph_[node.inputs[0]];
    const bool fits = x.is_static() && element_count(shape_of(x)) > 0 &&
                      channels_of(node.inputs[0]) == layer->shape[1];
    return fits ? layer : std::nullopt;
  }

  /// The smaller image that was upsampled to make `id`, for its only reader. Else kNoValue.
  ValueId before_upsampling(ValueId id) const {
    const Node* resize = editor_.producer(id);
    if (resize == nullptr || !editor_.is_read_once(id) || !only_repeats(graph_, *resize) ||
        !context_.enabled.has(Optimization::fuse_upsample)) {
      return kNoValue;
    }
    const Shape& small = shape_of(graph_[resize->inputs[0]]);
    const Shape& large = shape_of(graph_[id]);
    return small.size() == 4 && small[0] == large[0] && small[1] == large[1] ? resize->inputs[0]
                                                                             : kNoValue;
  }

  bool are_better_apart(const std::vector<ValueId>& parts) const {
    std::int64_t channels = 0;
    std::int64_t elements = 0;
    bool narrow = false;
    for (const ValueId id : parts) {
      if (channels_of(id) % 8 != 0 || channels_of(id) == 0) return false;
      channels += channels_of(id);
      elements += element_count(shape_of(graph_[id]));
      narrow |= channels_of(id) < kLineChannels;
    }
    return narrow && channels % 16 == 0 && channels <= kMostChannels &&
           elements >= kLeastElements * context_.multiprocessors &&
           context_.enabled.has(Optimization::skip_concat);
  }

  /// All of the layer's weights, or those of some input channels.
  ValueId add_weights(const Node& conv, const Layer& layer, const Tensor& weights) {
    const ValueId id = graph_.add_constant(conv.name + "/weights", weights);
    graph_[id].quantization = layer.quantization;
    return id;
  }

  Node pointwise_for(const Node& conv, const Layer& layer, const Tensor& weights,
                     const std::vector<ValueId>& parts, ValueId addend) {
    Node node{.op = "Pointwise",
              .domain = std::string(kNativeDomain),
              .opset = 1,
              .name = conv.name,
              .inputs = {parts[0], add_weights(conv, layer, weights),
                         graph_.add_constant(conv.name + "/bias", make_tensor(layer.bias)), addend},
              .outputs = conv.outputs};
    node.inputs.insert(node.inputs.end(), parts.begin() + 1, parts.end());
    return node;
  }

  /// The weights of input channels `begin` to `end`, and those of the others.
  static std::pair<Tensor, Tensor> divide(const Layer& layer, std::int64_t begin,
                                          std::int64_t end) {
    std::vector<float> inside;
    std::vector<float> outside;
    const std::vector<float> all = to_vector<float>(layer.weights);
    for (std::int64_t item = 0; item < std::ssize(all); ++item) {
      const std::int64_t channel = item % layer.shape[1];
      (channel >= begin && channel < end ? inside : outside).push_back(all[item]);
    }
    const auto as_weights = [&](const std::vector<float>& numbers) {
      const Shape shape{layer.outputs(), std::ssize(numbers) / layer.outputs(), 1, 1};
      return convert(make_tensor(numbers, shape), layer.dtype);
    };
    return {as_weights(inside), as_weights(outside)};
  }

  void spare_concat(const Node& concat) {
    const ValueId whole = concat.outputs[0];
    const std::vector<int>& readers = editor_.uses().consumers(whole);
    const auto is_plain = [&](int index) { return pointwise_layer(index).has_value(); };
    if (editor_.uses().is_output(whole) || readers.empty() || concat.inputs.size() < 2 ||
        !std::ranges::all_of(readers, is_plain) || normalize_axis(concat.get_int("axis"), 4) != 1) {
      return;
    }
    std::vector<ValueId> parts;
    ValueId small = kNoValue;
    std::int64_t begin = 0;
    for (const ValueId id : concat.inputs) {
      if (small == kNoValue) {
        small = before_upsampling(id);
        if (small != kNoValue) continue;
        begin += channels_of(id);
      }
      parts.push_back(id);
    }
    if (parts.size() > 1 && !are_better_apart(parts)) {
      if (small == kNoValue) return;
      parts = {editor_.add_early(concat_for(concat, parts, 1))};
    }

    for (const int index : readers) {
      Node& conv = editor_.node(index);
      const std::optional<Layer> layer = pointwise_layer(index);
      if (!layer) continue;
      if (small == kNoValue) {
        conv = pointwise_for(conv, *layer, layer->weights, parts, kNoValue);
        continue;
      }
      const auto [of_small, of_parts] = divide(*layer, begin, begin + channels_of(small));
      Node early = conv;
      early.inputs = {small, add_weights(conv, *layer, of_small)};
      conv = pointwise_for(conv, *layer, of_parts, parts, editor_.add_early(std::move(early)));
    }
  }

  void spare_addition(Node& add) {
    for (const int side : {0, 1}) {
      const ValueId lateral = add.inputs[side];
      const ValueId top = add.inputs[1 - side];
      const int index = editor_.uses().producer(lateral);
      const std::optional<Layer> layer = pointwise_layer(index);
      if (!layer || !editor_.is_read_once(lateral) || graph_[lateral].shape != graph_[top].shape ||
          !is_half(top) || !is_half(add.outputs[0])) {
        continue;
      }
      const ValueId small = before_upsampling(top);
      if (small == kNoValue) continue;
      Node conv = graph_.nodes[index];
      conv.outputs = add.outputs;
      add = pointwise_for(conv, *layer, layer->weights, {conv.inputs[0]}, small);
      return;
    }
  }

  Editor& editor_;
  Graph& graph_;
  const PrecisionPlan& precisions_;
  const PassContext& context_;
};

/// A 1x1 convolution takes in the Concat or upsampling beside it, as foveal.Pointwise. It reads
/// narrow parts where they lie, and convolves an upsampled part before the upsampling.
void widen_pointwise_convs(Graph& graph, const PassContext& context) {
  const PrecisionPlan precisions = plan_precision(graph, context.options);
  Editor::run(graph, [&](Editor& editor, Node& node) {
    Rewriter(editor, precisions, context).visit(node);
  });
}

const RegisterPass kWiden({"widen_pointwise_convs", PassStage::gpu_tuned, widen_pointwise_convs,
                           "own-conv"});

}  // namespace
}  // namespace foveal::cuda
