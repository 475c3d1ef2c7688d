#include "backends/cpu/cpu_backend.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>
#include <mutex>
#include <set>

#include "backends/cpu/partition.h"
#include "core/convert.h"
#include "core/error.h"
#include "core/limits.h"
#include "core/log.h"
#include "graph/inference.h"
#include "graph/passes/passes.h"
#include "graph/propagate.h"

namespace foveal::cpu {
namespace {

constexpr std::size_t kMostRemembered = 4096;

void require_host(const Tensor& tensor) {
  if (tensor.device().is_cuda()) {
    fail("a tensor is on {}, but the engine runs on the CPU", tensor.device().str());
  }
}

void copy_bytes(const Tensor& from, const Tensor& to) {
  require_host(from);
  require_host(to);
  if (to.bytes() < from.bytes()) fail("cannot copy {} bytes into {}", from.bytes(), to.bytes());
  if (from.size() > 0) std::memcpy(to.data(), from.data(), from.bytes());
}

class CpuProgram final : public Program, public std::enable_shared_from_this<CpuProgram> {
 public:
  explicit CpuProgram(Graph graph) : graph_(std::move(graph)) {
    remove_dead_nodes(graph_);
    partitions_ = cut_into_partitions(graph_);
    std::map<ValueId, std::size_t> last_reader;
    for (std::size_t index = 0; index < partitions_.size(); ++index) {
      for (const ValueId id : partitions_[index]->inputs()) last_reader[id] = index;
    }
    for (const ValueId id : graph_.outputs) last_reader.erase(id);
    last_reads_.resize(partitions_.size());
    for (const auto& [id, index] : last_reader) last_reads_[index].push_back(id);
  }

  void prepare(std::span<const Shape> input_shapes) override {
    std::vector<Value> inputs;
    for (const Shape& shape : input_shapes) inputs.push_back({.shape = shape});
    refuse_oversized(inputs);
    try {
      for (const auto& partition : partitions_) partition->prepare();
    } catch (const InvalidInput&) {
      explain_failure(input_shapes);
      throw;
    }
  }

  PlanReport describe(std::span<const Shape> /*input_shapes*/) override {
    PlanReport report;
    for (const auto& partition : partitions_) report.steps.push_back(partition->describe());
    for (const Value& value : graph_.values) {
      if (value.constant) report.weight_bytes += value.constant->bytes();
    }
    return report;
  }

  std::unique_ptr<Executor> create_executor() override;

  /// Adds each partition's time to `milliseconds`, if that is given.
  std::vector<Tensor> run(const RunRequest& request,
                          std::vector<std::vector<double>>* milliseconds = nullptr) const {
    if (request.inputs.size() != graph_.inputs.size()) {
      fail("the graph takes {} inputs, not {}", graph_.inputs.size(), request.inputs.size());
    }
    std::map<ValueId, Tensor> live;
    std::vector<Value> inputs;
    for (std::size_t i = 0; i < request.inputs.size(); ++i) {
      require_host(request.inputs[i]);
      const Tensor& input = live[graph_.inputs[i]] = request.inputs[i];
      Value& known = inputs.emplace_back(Value{.shape = input.shape()});
      const bool may_be_sizes = input.dtype() == DType::i64 && input.shape().size() < 2 &&
                                input.size() <= limits::kTensorRank;
      if (may_be_sizes) known.constant = input;
    }
    refuse_oversized(inputs);
    for (std::size_t index = 0; index < partitions_.size(); ++index) {
      const auto start = std::chrono::steady_clock::now();
      run_partition(*partitions_[index], request, live);
      for (const ValueId id : last_reads_[index]) live.erase(id);
      if (milliseconds != nullptr) {
        const std::chrono::duration<double, std::milli> time =
            std::chrono::steady_clock::now() - start;
        (*milliseconds)[index].push_back(time.count());
      }
    }
    return deliver(request, live);
  }

 private:
  /// ONNX Runtime would try to allocate a tensor of any size. Each set of inputs is checked once.
  void refuse_oversized(const std::vector<Value>& inputs) const {
    if (inputs.size() != graph_.inputs.size()) return;
    std::vector<Shape> key;
    for (const Value& input : inputs) {
      key.push_back(input.shape.value());
      key.push_back(input.constant ? to_vector<std::int64_t>(*input.constant) : Shape{});
    }
    const std::scoped_lock lock(mutex_);
    if (checked_.contains(key)) return;
    Graph graph = graph_;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      graph[graph.inputs[i]].shape = inputs[i].shape;
      graph[graph.inputs[i]].constant = inputs[i].constant;
    }
    try {
      propagate(graph, {});
    } catch (const TensorTooLarge&) {
      throw;
    } catch (const Error& error) {
      log(LogLevel::debug, "{}", error.what());  // If it is one, the run fails too.
    }
    if (checked_.size() == kMostRemembered) checked_.clear();
    checked_.insert(std::move(key));
  }

  void run_partition(const Partition& partition, const RunRequest& request,
                     std::map<ValueId, Tensor>& live) const {
    std::vector<const Tensor*> inputs;
    for (const ValueId id : partition.inputs()) inputs.push_back(&live.at(id));
    try {
      std::vector<Tensor> outputs = partition.run(inputs);
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        live[partition.outputs()[i]] = std::move(outputs[i]);
      }
    } catch (const InvalidInput&) {
      explain_failure(shapes_of(request.inputs));
      throw;
    }
  }

  /// ONNX Runtime's messages seldom give the shapes that did not fit. Inference throws one that
  /// does, if the shapes were the cause.
  void explain_failure(std::span<const Shape> input_shapes) const {
    specialize(graph_, input_shapes, evaluate);
  }

  std::vector<Tensor> deliver(const RunRequest& request,
                              const std::map<ValueId, Tensor>& live) const {
    std::vector<Tensor> outputs;
    for (const ValueId id : graph_.outputs) {
      const Tensor* constant = graph_.constant(id);
      const Tensor& result = constant != nullptr ? *constant : live.at(id);
      const bool is_shared = constant != nullptr || std::ranges::count(graph_.inputs, id) > 0 ||
                             std::ranges::count(graph_.outputs, id) > 1;
      if (!request.allocate_output && !is_shared) {
        outputs.push_back(result);
        continue;
      }
      outputs.push_back(
          request.allocate_output
              ? request.allocate_output(outputs.size(), result.dtype(), result.shape())
              : Tensor(result.dtype(), result.shape()));
      copy_bytes(result, outputs.back());
    }
    return outputs;
  }

  Graph graph_;
  std::vector<std::unique_ptr<Partition>> partitions_;
  /// For each partition, the values that nothing needs after it.
  std::vector<std::vector<ValueId>> last_reads_;
  mutable std::mutex mutex_;
  mutable std::set<std::vector<Shape>> checked_;
};

class CpuExecutor final : public Executor {
 public:
  explicit CpuExecutor(std::shared_ptr<CpuProgram> program) : program_(std::move(program)) {}

  void use_stream(std::optional<Stream> /*stream*/) override {}
  Stream stream() const override { return {}; }
  std::vector<Tensor> run(const RunRequest& request) override { return program_->run(request); }
  Tensor allocate(DType dtype, Shape shape) override { return {dtype, std::move(shape)}; }
  void copy(const Tensor& from, const Tensor& to) override { copy_bytes(from, to); }
  void synchronize() override {}

  PlanReport profile(const RunRequest& request, int repeats) override {
    PlanReport report = program_->describe({});
    std::vector<std::vector<double>> times(report.steps.size());
    program_->run(request);
    for (int i = 0; i < std::max(repeats, 1); ++i) program_->run(request, &times);
    for (std::size_t index = 0; index < times.size(); ++index) {
      std::ranges::sort(times[index]);
      report.steps[index].milliseconds = times[index][times[index].size() / 2];
    }
    return report;
  }

 private:
  std::shared_ptr<CpuProgram> program_;
};

std::unique_ptr<Executor> CpuProgram::create_executor() {
  return std::make_unique<CpuExecutor>(shared_from_this());
}

class CpuBackend final : public Backend {
 public:
  Device device() const override { return Device::cpu(); }

  std::string device_name() const override {
    std::ifstream facts("/proc/cpuinfo");
    for (std::string line; std::getline(facts, line);) {
      const std::size_t colon = line.find(": ");
      if (line.starts_with("model name") && colon != std::string::npos) {
        return line.substr(colon + 2);
      }
    }
    return "CPU";
  }

  std::string fingerprint() const override { return {}; }
  bool wants_simplified_graph() const override { return false; }

  std::shared_ptr<Program> compile(Graph graph, std::shared_ptr<TuningStore> /*store*/) override {
    return std::make_shared<CpuProgram>(std::move(graph));
  }

  MemoryUsage memory_usage() const override { return {}; }
  void trim_memory() override {}
};

}  // namespace

std::shared_ptr<Backend> make_backend(const Options& /*options*/) {
  return std::make_shared<CpuBackend>();
}

}  // namespace foveal::cpu
