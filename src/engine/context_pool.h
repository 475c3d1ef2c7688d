#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "core/scope_exit.h"
#include "engine/execution_context.h"

namespace foveal {

/// Lends each caller a context for the length of a call, so that memory is reused. Thread-safe.
class ContextPool : public std::enable_shared_from_this<ContextPool> {
 public:
  /// `name` is the model's, for messages.
  explicit ContextPool(std::string name) : name_(std::move(name)) {}

  /// Calls `use` with a context whose earlier runs are complete, or are queued on `stream`.
  template <class Use>
  auto borrow(std::optional<Stream> stream, Use use) {
    const std::optional<Queue> queue = queue_of(stream);
    Idle idle = take(queue);
    const ScopeExit finish([&] { give_back(std::move(idle)); });
    if (std::exchange(idle.queue, queue) != queue) idle.context->synchronize();
    return use(*idle.context);
  }

  /// An executor on its own stream, for a caller that orders and waits for its work itself. It
  /// rejoins the pool when released.
  std::shared_ptr<Executor> acquire(const std::shared_ptr<Program>& program);

  /// Waits for the runs that idle contexts have queued. Throws the first failure, and logs the
  /// rest.
  void synchronize();
  /// Frees the idle contexts that have nothing queued.
  void trim();
  /// Frees every idle context, once its queued runs are complete.
  void clear();

 private:
  /// The stream that an idle context has work queued on. CUDA's per-thread stream has one handle
  /// for all threads, so the thread tells those apart.
  using Queue = std::pair<Stream, std::thread::id>;
  struct Idle {
    std::unique_ptr<ExecutionContext> context;
    std::optional<Queue> queue;
  };

  static std::optional<Queue> queue_of(std::optional<Stream> stream);
  Idle take(const std::optional<Queue>& queue);
  std::vector<Idle> take_all(bool pending);
  void give_back(Idle idle);

  std::string name_;
  std::mutex mutex_;
  /// The most recently used is last.
  std::vector<Idle> idle_;
};

}  // namespace foveal
