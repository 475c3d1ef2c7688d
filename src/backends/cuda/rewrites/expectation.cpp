#include <algorithm>

#include "backends/cuda/lowering.h"
#include "backends/cuda/rewrites/rewrites.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/native_op.h"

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
  op.launch(Kernel("backends/cuda/rewrites/expectation.cuh", "expectation")
                .reads("x", x.permuted(order))
                .reads("weights", op.reshape(op.upload(op.host_input(1), DType::f32), {bins}))
                .writes("y", y.permuted(order))
                .constant("kBins", bins)
                .constant("kLanes", x.is_vectorizable(1, 8) ? 8 : 1)
                .cover(y.count()));
}

const RegisterNativeOp kNative({"Expectation", infer, refuse_on_host, true});
const RegisterOperators kOperators{{"foveal.Expectation", {}, lower}};

}  // namespace

void fuse_expectations(Graph& graph) {
  const Uses uses(graph);
  const auto sole_source = [&](const Node& reader) -> Node* {
    const ValueId id = reader.inputs[0];
    return uses.producer(id) >= 0 && uses.only_consumer(id) >= 0 ? &graph.nodes[uses.producer(id)]
                                                                 : nullptr;
  };
  for (Node& sum : graph.nodes) {
    const Tensor* weights = graph.constant(sum.input(1));
    if (!sum.is("Conv") || weights == nullptr || sum.input(2) != kNoValue ||
        weights->dtype() == DType::f64)
      continue;
    const auto bins = static_cast<std::int64_t>(weights->size());
    if (weights->shape() != Shape{1, bins, 1, 1} || bins > kMostBins ||
        sum.get_ints("strides", {1, 1}) != Shape{1, 1} ||
        sum.get_ints("pads", Shape(4)) != Shape(4)) {
      continue;
    }

    // Before opset 13 Softmax takes only the last axis, so exporters transpose around it.
    Node* reader = &sum;
    std::int64_t axis = 1;
    Node* source = sole_source(sum);
    if (source != nullptr && source->is("Transpose") && source->get_ints("perm").size() == 4) {
      axis = source->get_ints("perm")[1];
      reader = source;
      source = sole_source(*source);
    }
    if (source == nullptr || !source->is("Softmax") || (source->opset < 13 && axis != 3) ||
        normalize_axis(source->get_int("axis", source->opset < 13 ? 1 : -1), 4) != axis) {
      continue;
    }
    reader->inputs[0] = source->inputs[0];
    sum = {.op = "Expectation",
           .domain = std::string(kNativeDomain),
           .opset = 1,
           .name = sum.name,
           .inputs = {sum.inputs[0], sum.inputs[1]},
           .outputs = sum.outputs};
  }
}

}  // namespace foveal::cuda
