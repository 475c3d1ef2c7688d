#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/measured_precision.h"
#include "engine/model_program.h"
#include "engine/signature.h"
#include "formats/json.h"
#include "formats/model_file.h"
#include "foveal/engine.h"
#include "graph/graph.h"

namespace foveal {

/// A model's graph, ready for its back end, and the batches that it takes.
struct Network {
  Graph graph;
  /// The only size that the first axis takes, or 0 if it takes any.
  std::int64_t fixed_batch = 0;
  /// See RowAnalysis::least_rows.
  std::int64_t least_batch = 1;
};

/// A model opened for a device: what an engine and the tasks built on it share. Thread-safe.
class Model {
 public:
  Model(const std::string& name, const Options& options);
  /// A model that was read from memory. `name` is for messages.
  Model(const std::string& name, ModelFile file, const Options& options);
  /// A graph with no file behind it, so it cannot be saved. `name` is for messages.
  Model(const std::string& name, Graph graph, const Options& options);

  /// The file or "hf:" name, for messages.
  const std::string& name() const { return shared_->name; }
  /// As imported.
  const Graph& graph() const { return graph_; }
  const Signature& signature() const { return *signature_; }
  /// The caller's options over the engine file's. Precision, effort and device are settled.
  const Options& options() const { return shared_->options; }
  Backend& backend() const { return *shared_->backend; }
  MeasuredPrecision& precision() const { return *precision_; }

  /// The graph as the back end wants it.
  const Graph& runnable() const;
  /// The graph to run, simplified if the back end wants that, and rebatched where that is sound.
  /// `row_shapes` gives each input's shape at a batch of 1, which settles symbolic sizes. With
  /// none, sizes stay open, and the graph takes one row unless the model fixes another number.
  Network network(std::span<const Shape> row_shapes) const;

  /// Compiles `graph` (network() or a graph built around it) with this model's tuning.
  std::shared_ptr<ModelProgram> compile(Graph graph) const;

  /// The recipe (TOML) and labels that an engine file carries. Empty if there are none.
  std::string recipe() const;
  std::vector<std::string> labels() const;
  /// find_model_configs(), or what the engine file has kept of them. The first call looks for them.
  const Json& configs() const;
  /// Sets what Engine::save() writes.
  void attach(std::string recipe, std::vector<std::string> labels);

  /// What save() would write.
  ModelFile contents() const;
  void save(const std::filesystem::path& path) const;
  std::string to_bytes() const;
  TuningCache& tuning() const { return *shared_->cache; }

 private:
  /// contents(), with what lies in other files moved inside.
  ModelFile self_contained() const;
  /// Settles the options for the graph, and chooses the back end.
  void open(const std::string& name, const Options& options);

  std::shared_ptr<ModelProgram::Shared> shared_;
  /// The local file, of either kind.
  std::filesystem::path path_;
  ModelFile file_;
  Graph graph_;
  std::unique_ptr<Signature> signature_;
  std::unique_ptr<MeasuredPrecision> precision_;

  mutable std::mutex mutex_;
  mutable std::optional<Graph> simplified_;
  mutable std::shared_ptr<const Json> configs_;
};

/// Opening an Engine builds nothing, so a task can run its own graph and never pay for the bare
/// one.
std::shared_ptr<Model> model_of(const Engine& engine);

/// An engine for a graph that was made from `origin`'s, under the same name.
Engine engine_for(const Engine& origin, Graph graph, const Options& options);

}  // namespace foveal
