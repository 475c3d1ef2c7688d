#include "foveal/nms.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "backends/cuda/cuda_backend.h"
#include "core/error.h"
#include "engine/context_pool.h"
#include "graph/builder.h"
#include "graph/native_op.h"
#include "vision/efficient_nms.h"

namespace foveal {
namespace {

constexpr std::size_t kCachedPrograms = 16;
constexpr std::array<const char*, 3> kInputNames{"boxes", "scores", "anchors"};

/// A graph of the one node, whose inputs have these tensors' types and shapes.
Graph graph_for(const std::vector<Tensor>& inputs, const NmsOptions& options) {
  Graph graph;
  for (const Tensor& input : inputs) {
    graph.inputs.push_back(graph.add_value({.name = kInputNames.at(graph.inputs.size()),
                                            .dtype = input.dtype(),
                                            .shape = input.shape()}));
  }
  graph.outputs =
      GraphBuilder(graph, "foveal")
          .add_native(std::string(vision::kEfficientNms), graph.inputs,
                      {{"score_threshold", options.score_threshold},
                       {"iou_threshold", options.iou_threshold},
                       {"max_output_boxes", std::int64_t{options.max_output_boxes}},
                       {"background_class", std::int64_t{options.background_class}},
                       {"score_activation", std::int64_t{options.score_activation ? 1 : 0}},
                       {"box_coding", std::int64_t{options.box_coding}},
                       {"class_agnostic", std::int64_t{options.class_agnostic ? 1 : 0}}},
                      4);
  return graph;
}

/// Throws if the inputs or options are wrong.
std::vector<Value> infer_outputs(const Graph& graph) {
  std::vector<const Value*> inputs;
  inputs.reserve(graph.inputs.size());
  for (const ValueId id : graph.inputs) inputs.push_back(&graph[id]);
  std::vector<Value> outputs(graph.outputs.size());
  find_native_op(graph.nodes[0])->infer(graph.nodes[0], inputs, outputs);
  return outputs;
}

std::vector<Tensor> run_on_host(const std::vector<Tensor>& inputs, const NmsOptions& options) {
  const Graph graph = graph_for(inputs, options);
  std::vector<Tensor> outputs;
  for (const Value& output : infer_outputs(graph)) {
    outputs.emplace_back(output.dtype.value_or(DType::f32), output.shape.value_or(Shape{}));
  }
  std::vector<const Tensor*> pointers(inputs.size());
  std::ranges::transform(inputs, pointers.begin(), [](const Tensor& input) { return &input; });
  find_native_op(graph.nodes[0])->run(graph.nodes[0], pointers, outputs);
  return outputs;
}

/// Kernels are cached by the back end for as long as the process lives.
class NoStore final : public TuningStore {
 public:
  std::optional<std::string> find(const std::string& /*key*/) override { return std::nullopt; }
  void put(const std::string& /*key*/, const std::string& /*value*/) override {}
};

/// The programs that were used last, for each GPU, shape and set of options.
class Programs {
 public:
  std::shared_ptr<Executor> acquire(const std::vector<Tensor>& inputs, const NmsOptions& options,
                                    Device device) {
    std::string key =
        fmt::format("{} {} {} {} {} {} {} {}", device.index, options.score_threshold,
                    options.iou_threshold, options.max_output_boxes, options.background_class,
                    options.score_activation, options.box_coding, options.class_agnostic);
    for (const Tensor& input : inputs)
      key += fmt::format(" {}{}", name_of(input.dtype()), input.shape());

    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(recent_, key, &Entry::key);
    if (found != recent_.end()) {
      recent_.splice(recent_.begin(), recent_, found);
      return recent_.front().acquire();
    }
    Graph graph = graph_for(inputs, options);
    infer_outputs(graph);
    std::shared_ptr<Backend>& backend = backends_[device.index];
    if (!backend)
      backend = cuda::make_backend(
          {.device = device, .precision = Precision::fp32, .effort = Effort::quick});
    std::shared_ptr<Program> program =
        backend->compile(std::move(graph), std::make_shared<NoStore>());
    recent_.push_front(
        {std::move(key), std::move(program), std::make_shared<ContextPool>("efficient_nms")});
    if (recent_.size() > kCachedPrograms) recent_.pop_back();
    return recent_.front().acquire();
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<Program> program;
    std::shared_ptr<ContextPool> contexts;

    std::shared_ptr<Executor> acquire() const { return contexts->acquire(program); }
  };

  std::mutex mutex_;
  std::map<int, std::shared_ptr<Backend>> backends_;
  std::list<Entry> recent_;
};

std::vector<Tensor> run_on_gpu(const std::vector<Tensor>& inputs, const NmsOptions& options,
                               std::optional<Stream> stream) {
  // Never destroyed: at exit the driver may be gone first.
  static auto* const programs = new Programs;
  const std::shared_ptr<Executor> executor = programs->acquire(inputs, options, inputs[0].device());
  executor->use_stream(stream);
  std::vector<Tensor> outputs = executor->run({.inputs = inputs, .outputs_on_device = true});
  executor->synchronize();
  return outputs;
}

}  // namespace

NmsResult efficient_nms(const Tensor& boxes, const Tensor& scores, const NmsOptions& options,
                        const std::optional<Tensor>& anchors, std::optional<Stream> stream) {
  std::vector<Tensor> inputs{boxes, scores};
  if (anchors) inputs.push_back(*anchors);
  return with_context("efficient_nms", [&] {
    for (std::size_t index = 1; index < inputs.size(); ++index) {
      if (inputs[index].device() != boxes.device()) {
        fail("boxes are on {}, but {} on {}", boxes.device().str(), kInputNames.at(index),
             inputs[index].device().str());
      }
    }
    const std::vector<Tensor> outputs = boxes.device().is_cuda()
                                            ? run_on_gpu(inputs, options, stream)
                                            : run_on_host(inputs, options);
    return NmsResult{outputs[0], outputs[1], outputs[2], outputs[3]};
  });
}

}  // namespace foveal
