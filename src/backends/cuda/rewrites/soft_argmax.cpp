#include <algorithm>

#include "backends/cuda/lowering.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/native_op.h"
#include "graph/pass.h"
#include "graph/pattern.h"

namespace foveal::cuda {
namespace {

/// A thread holds them all in registers.
constexpr std::int64_t kMostBins = 64;

void infer(const Node& /*node*/, std::span<const Value* const> inputs, std::span<Value> outputs) {
  Shape shape = inputs[0]->shape.value_or(Shape{});
  const std::int64_t bins = element_count(inputs[1]->shape.value_or(Shape{}));
  if (shape.size() != 4 || shape[1] != bins)
    fail("{} does not have {} channels", shape_text(shape), bins);
  shape[1] = 1;
  outputs[0].dtype = inputs[0]->dtype;
  outputs[0].shape = shape;
}

void lower(Lowering& op) {
  const View x = op.input(0);
  Order order = x.order();
  std::erase(order, 1);
  order.push_back(1);
  const View y = op.output(0, order);
  const std::int64_t bins = x.shape[1];
  op.launch(Kernel("backends/cuda/rewrites/soft_argmax.cuh", "soft_argmax")
                .reads("x", x.permuted(order))
                .reads("weights", op.reshape(op.upload(op.host_input(1), DType::f32), {bins}))
                .writes("y", y.permuted(order))
                .constant("kBins", bins)
                .constant("kLanes", x.is_vectorizable(1, 8) ? 8 : 1)
                .cover(y.count()));
}

std::vector<ValueId> expand(GraphBuilder& make, const Node& node) {
  const ValueId odds = make.add("Softmax", {node.inputs[0]}, {{"axis", std::int64_t{1}}});
  return {make.add("Conv", {odds, node.inputs[1]})};
}

const RegisterNativeOp kNative(
    {.name = "SoftArgmax", .infer = infer, .expand = expand, .info = {.batch = batch::per_image}});
const RegisterOperators kOperators{{"foveal.SoftArgmax", {}, lower}};

/// A 1x1 convolution to one channel, without a bias.
bool sums_channels(const Editor& editor, const Node& conv) {
  const Tensor* weights = editor.graph().constant(conv.input(1));
  if (weights == nullptr || conv.input(2) != kNoValue || weights->dtype() == DType::f64)
    return false;
  const auto bins = static_cast<std::int64_t>(weights->size());
  return weights->shape() == Shape{1, bins, 1, 1} && bins <= kMostBins &&
         conv.get_ints("strides", {1, 1}) == Shape{1, 1} &&
         conv.get_ints("pads", Shape(4)) == Shape(4);
}

bool has_four_axes(const Editor& /*editor*/, const Node& transpose) {
  return transpose.get_ints("perm").size() == 4;
}

bool normalizes_only(const Node& softmax, std::int64_t axis) {
  const bool flattens = softmax.opset < 13;
  return (!flattens || axis == 3) &&
         normalize_axis(softmax.get_int("axis", flattens ? 1 : -1), 4) == axis;
}

/// A Softmax whose result is only summed with constant weights, as in the box distributions of
/// YOLO's heads, becomes foveal.SoftArgmax.
void fuse_soft_argmax(Graph& graph) {
  const Pattern logits;
  const Pattern odds = Pattern("Softmax", {logits}).read_once();
  // Before opset 13 Softmax takes only the last axis, so exporters transpose around it.
  const Pattern transposed = Pattern("Transpose", {odds}, has_four_axes).read_once();
  const Pattern sum("Conv", {Pattern::either(odds, transposed)}, sums_channels);

  Editor::run(graph, [&](Editor& editor, Node& node) {
    for (const Match& match : sum.matches(editor, node)) {
      Node& reader = editor.node(editor.uses().only_consumer(match[odds]));
      const std::int64_t axis = match[transposed] == kNoValue ? 1 : reader.get_ints("perm")[1];
      if (!normalizes_only(*editor.producer(match[odds]), axis)) continue;
      reader.inputs[0] = match[logits];
      editor.become_native("SoftArgmax", {node.inputs[0], node.inputs[1]});
      return;
    }
  });
}

const RegisterPass kFusion({"fuse_soft_argmax", PassStage::gpu_fuse, fuse_soft_argmax,
                            "fuse-layers"});

}  // namespace
}  // namespace foveal::cuda
