#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/model_program.h"
#include "formats/json.h"
#include "foveal/engine.h"
#include "graph/graph.h"

namespace foveal {

/// A model's graph, ready for its back end, and the batches that it takes.
struct Network {
  Graph graph;
  /// The only size that the first axis takes, or 0 if it takes any.
  std::int64_t fixed_batch = 0;
};

/// A model opened for a device: what an engine and the tasks built on it share. Thread-safe.
class Model {
 public:
  virtual ~Model() = default;

  /// The file or "hf:" name, for messages.
  virtual const std::string& name() const = 0;
  /// As imported.
  virtual const Graph& graph() const = 0;
  /// The caller's options over the engine file's. Precision, effort and device are settled.
  virtual const Options& options() const = 0;
  virtual Backend& backend() const = 0;

  /// The graph to run, simplified if the back end wants that, and rebatched where that is sound.
  /// `row_shapes` gives each input's shape at a batch of 1, which settles symbolic sizes. With
  /// none, sizes stay open, and the graph takes one row unless the model fixes another number.
  virtual Network network(std::span<const Shape> row_shapes) const = 0;

  /// Compiles `graph` (network() or a graph built around it) with this model's tuning.
  virtual std::shared_ptr<ModelProgram> compile(Graph graph) const = 0;

  /// The recipe (TOML) and labels that an engine file carries. Empty if there are none.
  virtual std::string recipe() const = 0;
  virtual std::vector<std::string> labels() const = 0;
  /// find_model_configs(), or what the engine file has kept of them. The first call looks for them.
  virtual const Json& configs() const = 0;
  /// Sets what Engine::save() writes.
  virtual void attach(std::string recipe, std::vector<std::string> labels) = 0;
};

/// Opening an Engine builds nothing, so a task can run its own graph and never pay for the bare
/// one.
std::shared_ptr<Model> model_of(const Engine& engine);

}  // namespace foveal
