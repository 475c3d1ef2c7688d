#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "engine/router.h"

namespace foveal {

/// What a Context is: the executors for one run at a time, and the route that they last took.
class ExecutionContext {
 public:
  explicit ExecutionContext(std::shared_ptr<Router> router) : router_(std::move(router)) {}
  ExecutionContext(const ExecutionContext&) = delete;
  ExecutionContext& operator=(const ExecutionContext&) = delete;
  /// Waits for queued runs, and logs what they found.
  ~ExecutionContext();

  TensorMap run(const TensorMap& inputs, const RunOptions& options);
  void synchronize();

  /// It has runs queued that nobody has waited for, or runs that a caller's graph may replay.
  bool is_pending() const;

 private:
  std::vector<Tensor> bind(const TensorMap& inputs) const;
  RunRequest request_for(std::span<const Tensor> inputs, const RunOptions& options) const;
  void update_route(std::span<const Tensor> inputs, std::optional<Stream> stream);
  std::vector<Tensor> execute(const Route& route, const RunRequest& request,
                              std::optional<Stream> stream);

  std::shared_ptr<Router> router_;
  std::optional<Route> route_;
  /// A rebatched model has two programs.
  std::vector<std::pair<std::shared_ptr<Program>, std::unique_ptr<Executor>>> executors_;
  bool pending_ = false;
};

}  // namespace foveal
