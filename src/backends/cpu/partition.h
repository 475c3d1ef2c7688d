#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "backends/backend.h"
#include "backends/cpu/session.h"

namespace foveal::cpu {

/// One native operator, or consecutive ONNX nodes of one opset that share a session. Thread-safe.
class Partition {
 public:
  /// Nodes `begin` to `end` (exclusive) of `graph`.
  Partition(const Graph& graph, const Uses& uses, int begin, int end);

  /// Values of the whole graph. Constants are not among the inputs.
  const std::vector<ValueId>& inputs() const { return inputs_; }
  const std::vector<ValueId>& outputs() const { return outputs_; }

  /// Starts the session ahead of the first run, if the inputs' types are known.
  void prepare() const;
  std::vector<Tensor> run(std::span<const Tensor* const> inputs) const;
  StepReport describe() const;

 private:
  bool is_native() const { return part_.nodes.front().domain == kNativeDomain; }
  /// `inputs` supply the types that the graph does not give.
  const Session& session(std::span<const Tensor* const> inputs) const;

  Graph part_;
  std::vector<ValueId> inputs_;
  std::vector<ValueId> outputs_;
  mutable std::mutex mutex_;
  mutable std::optional<Session> session_;
  /// The session's last inputs.
  mutable std::vector<Tensor> fed_weights_;
};

std::vector<std::unique_ptr<Partition>> cut_into_partitions(const Graph& graph);

/// Runs a native operator. An input that is left out is null.
std::vector<Tensor> run_native(const Node& node, std::span<const Tensor* const> inputs);

/// Applies the rewrites that every session needs, and makes each Loop fail at limits::kLoopTrips.
void adapt_to_runtime(Graph& graph);
/// Runs a graph that went through adapt_to_runtime(), and says so if that limit stopped it.
std::vector<Tensor> run_limited(const Session& session, std::span<const Tensor* const> inputs);

}  // namespace foveal::cpu
