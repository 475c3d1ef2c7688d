#include "engine/context_pool.h"

#include <algorithm>
#include <exception>

#include "core/error.h"
#include "core/log.h"

namespace foveal {
namespace {

/// Each idle context holds an arena, so a program that keeps making streams must share them.
constexpr std::size_t kMostIdleContexts = 8;
constexpr std::uintptr_t kPerThreadStream = 2;

}  // namespace

std::optional<ContextPool::Queue> ContextPool::queue_of(std::optional<Stream> stream) {
  if (!stream) return std::nullopt;
  const bool per_thread = reinterpret_cast<std::uintptr_t>(*stream) == kPerThreadStream;
  return Queue{*stream, per_thread ? std::this_thread::get_id() : std::thread::id()};
}

/// Prefers the context whose work is already in order with the caller's, then one that has none.
ContextPool::Idle ContextPool::take(const std::optional<Queue>& queue) {
  const std::scoped_lock lock(mutex_);
  auto found = std::ranges::find(idle_.rbegin(), idle_.rend(), queue, &Idle::queue);
  if (found == idle_.rend()) {
    found =
        std::find_if(idle_.rbegin(), idle_.rend(), [](const Idle& idle) { return !idle.queue; });
  }
  if (found == idle_.rend()) {
    if (idle_.size() < kMostIdleContexts) return {std::make_unique<ExecutionContext>(name_)};
    --found;
  }
  Idle taken = std::move(*found);
  idle_.erase(std::next(found).base());
  return taken;
}

void ContextPool::give_back(Idle idle) {
  if (!idle.context->is_pending()) idle.queue.reset();
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(idle));
}

std::vector<ContextPool::Idle> ContextPool::take_all(bool pending) {
  const std::scoped_lock lock(mutex_);
  std::vector<Idle> taken;
  for (Idle& idle : idle_) {
    if (idle.queue.has_value() == pending) taken.push_back(std::move(idle));
  }
  std::erase_if(idle_, [](const Idle& idle) { return !idle.context; });
  return taken;
}

std::shared_ptr<Executor> ContextPool::acquire(const std::shared_ptr<Program>& program) {
  Idle idle = take(std::nullopt);
  if (std::exchange(idle.queue, std::nullopt)) idle.context->synchronize();
  Executor& executor = idle.context->executor_for(program);
  executor.use_stream(std::nullopt);
  return {&executor, [pool = shared_from_this(), idle = std::move(idle),
                      failures = std::uncaught_exceptions()](Executor* /*released*/) mutable {
            // After a failure it may hold queued work and errors that are not the next user's.
            if (std::uncaught_exceptions() <= failures) pool->give_back(std::move(idle));
          }};
}

void ContextPool::synchronize() {
  std::exception_ptr first;
  for (Idle& idle : take_all(true)) {
    try {
      idle.context->synchronize();
    } catch (const Error& error) {
      if (first) write_log(LogLevel::warning, error.what());
      if (!first) first = std::current_exception();
    }
    give_back(std::move(idle));
  }
  if (first) std::rethrow_exception(first);
}

void ContextPool::trim() { take_all(false); }

void ContextPool::clear() {
  take_all(true);
  trim();
}

}  // namespace foveal
