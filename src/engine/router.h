#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/input_watch.h"
#include "engine/model.h"
#include "engine/rows.h"
#include "engine/runner.h"

namespace foveal {

/// How an Engine batches. With `always`, a symbolic batch has a largest size even if no option sets
/// one.
Batching batching_of(const Model& model, bool always = false);

/// An Engine's Runner. A task knows in advance that its graph keeps rows apart; this finds that out
/// for each set of shapes, after checking them against the profile, and rebatches a model that was
/// exported for one image.
class Router final : public Runner {
 public:
  explicit Router(const std::shared_ptr<Model>& model) : Router(model, batching_of(*model)) {}
  Router(std::shared_ptr<Model> model, Batching batching);

  Model& model() const { return *model_; }

  Route route(std::vector<Shape> shapes) override;
  /// Whether the route's rows can be split, padded and joined.
  RowAnalysis analysis(const Route& route);

  using Runner::run;
  /// Also measures fp16 on new kinds of input, and mends an overflow that the call waits for.
  std::vector<Tensor> run(ExecutionContext& context, const RunRequest& request,
                          std::optional<Stream> stream) override;
  InputWatch& input_watch() { return input_watch_; }

  /// The shapes to tune for, at a batch of `rows` if that is given. Empty if some size is unknown.
  std::optional<std::vector<Shape>> preferred_shapes(std::optional<std::int64_t> rows = {}) const;

 private:
  std::shared_ptr<ModelProgram> program() override;
  /// Null if the model must be looped.
  std::shared_ptr<ModelProgram> rebatched(const Route& route);
  void plan_fixed(Route& route);
  void plan_symbolic(Route& route);

  std::shared_ptr<Model> model_;
  const Signature& signature_;
  InputWatch input_watch_;

  std::mutex programs_mutex_;
  std::shared_ptr<ModelProgram> plain_;
  std::shared_ptr<ModelProgram> rebatched_;
  /// The shapes of one row that `rebatched_`, or its absence, holds for.
  std::vector<Shape> rebatched_row_;
  std::map<std::vector<Shape>, RowAnalysis> analyses_;
};

}  // namespace foveal
