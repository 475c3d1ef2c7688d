#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "engine/open_model.h"
#include "engine/rows.h"

namespace foveal {

/// How inputs of certain shapes are run.
struct Route {
  std::vector<Shape> shapes;
  std::shared_ptr<ModelProgram> program;
  /// The inputs that share the rows.
  std::vector<bool> batched;
  /// The rows of each pass. Empty if the inputs run as they are.
  std::vector<std::int64_t> passes;
  /// For an empty batch that needs no run, the outputs.
  std::optional<std::vector<Tensor>> empty_outputs;

  /// The input shapes of the first pass.
  std::vector<Shape> pass_shapes() const;
};

/// Decides, for an Engine, whether inputs run as they are or in passes, and which shapes repay
/// tuning. Thread-safe.
class Router {
 public:
  explicit Router(std::shared_ptr<OpenModel> model);

  OpenModel& model() const { return *model_; }

  /// Throws InvalidInput for shapes that are not allowed. Builds nothing.
  Route route(std::vector<Shape> shapes);
  /// Builds those of the route's shapes that repay it.
  void prepare(const Route& route, bool capturing = false);

  /// Call after either has failed: shapes that do not work must not stay the ones to tune for.
  void forget_unproven();

  /// The shapes to tune for, at a batch of `rows` if that is given. Empty if some size is unknown.
  std::optional<std::vector<Shape>> preferred_shapes(std::optional<std::int64_t> rows = {}) const;
  /// The batch sizes that the options ask to be ready for. Empty if there is no choice.
  std::vector<std::int64_t> profile_sizes() const;

 private:
  void plan_fixed(Route& route, std::int64_t rows);
  void plan_symbolic(Route& route, std::int64_t rows);
  /// Apart from the number of rows, these are the shapes to tune for. Sizes that nothing has
  /// settled yet are settled by the first shapes that ask.
  bool is_preferred(std::span<const Shape> shapes, const std::vector<bool>& batched);
  RowAnalysis analysis(const Route& route);
  std::shared_ptr<ModelProgram> plain();
  /// Null if the model must be looped.
  std::shared_ptr<ModelProgram> rebatched(const Route& route);

  std::shared_ptr<OpenModel> model_;
  const Signature& signature_;
  /// Empty if a symbolic batch runs whatever its size.
  std::vector<std::int64_t> sizes_;

  mutable std::mutex mutex_;
  std::vector<Shape> preferred_;
  std::shared_ptr<ModelProgram> plain_;
  /// The preferred shapes have been built, so they are known to be valid.
  bool proven_ = false;
  std::shared_ptr<ModelProgram> rebatched_;
  /// The shapes of one row that `rebatched_`, or its absence, holds for.
  std::vector<Shape> rebatched_row_;
  std::map<std::vector<Shape>, RowAnalysis> analyses_;
};

}  // namespace foveal
