#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "backends/cuda/precision.h"
#include "backends/cuda/runtime/queue.h"

namespace foveal::cuda {

/// A tensor in a run. It is on the host, the GPU or both.
struct Datum {
  DType dtype = DType::f32;
  Shape shape;
  std::optional<Tensor> host;
  std::optional<View> device;

  static Datum of(const Tensor& tensor) { return {tensor.dtype(), tensor.shape(), tensor, {}}; }
};

/// Where one eager segment's tensors come from: the queue's recycled blocks, and the program's
/// weights.
class Workspace {
 public:
  Workspace(Queue& queue, const Graph& graph);

  Queue& queue() const { return queue_; }
  View allocate(DType dtype, Shape shape, const Order& order) const;
  /// What is made from one of the graph's constants stays on the GPU. The rest goes up each time.
  View upload(Packed packed);
  /// Uploads it if only the host has it.
  View view_of(const Datum& datum);
  /// True once for each node, so that a warning is not repeated in every run.
  bool is_first_fallback(const Node& node) { return fallbacks_.insert(&node).second; }

 private:
  void find_constants(const Graph& graph);

  Queue& queue_;
  std::set<const void*> constants_;
  std::map<std::tuple<const void*, std::string, DType, Shape>, View> uploaded_;
  std::set<const Node*> fallbacks_;
};

/// A graph's values as one run fills them in. In graph(), a value has the type and shape that the
/// run gave it, and is a constant if the host has its elements.
class Frame {
 public:
  Frame(Workspace& workspace, const Graph& graph, PrecisionPlan precisions);

  Workspace& workspace() const { return workspace_; }
  Queue& queue() const { return workspace_.queue(); }
  const Graph& graph() const { return graph_; }
  const PrecisionPlan& precisions() const { return precisions_; }
  std::uint32_t step_number(int node) const { return step_numbers_[node]; }
  /// Is the value a constant in every run?
  bool is_fixed(ValueId id) const { return fixed_[id]; }

  Datum get(ValueId id) const;
  void set(ValueId id, Datum datum);
  /// Sets the type and the shape, as far as they are known, of a value that has no elements yet.
  void declare(ValueId id, Value value);
  void set_shape(ValueId id, Shape shape) { graph_[id].shape = std::move(shape); }
  void set_view(ValueId id, View view) { views_[id] = std::move(view); }
  bool has_view(ValueId id) const { return views_[id].has_value(); }
  void release(ValueId id);
  /// Releases all that the run made, and forgets what it deferred.
  void clear();

  /// Uploads the value if only the host has it.
  const View& view(ValueId id);
  /// Brings those of the values that only the GPU has to the host, with one wait.
  void fetch(std::span<const ValueId> ids);
  const Tensor& host(ValueId id);
  /// Waits, unless the host has it.
  Tensor read(const Datum& datum);
  /// The result is filled by the queue's next wait.
  Tensor start_download(const View& view);

  /// Counts are cut from shared slabs, so that one copy brings all of a round's to the host.
  View make_counts(std::int64_t size);
  /// Calls `action` with the sum of `counts` in resume(), after a wait.
  void defer(const View& counts, std::function<void(std::int64_t)> action);
  void resume();

 private:
  struct Slab {
    View counts;
    std::int64_t used = 0;
  };
  struct Deferred {
    View counts;
    std::function<void(std::int64_t)> action;
  };

  Workspace& workspace_;
  Graph graph_;
  PrecisionPlan precisions_;
  std::vector<std::uint32_t> step_numbers_;
  std::vector<bool> fixed_;
  std::vector<std::optional<View>> views_;
  std::vector<Slab> slabs_;
  std::vector<Deferred> deferred_;
};

}  // namespace foveal::cuda
