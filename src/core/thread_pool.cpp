#include "core/thread_pool.h"

#include <utility>

namespace foveal {

void ThreadPool::submit(std::function<void()> job) {
  const std::scoped_lock lock(mutex_);
  if (stopped_) return;
  if (jobs_.size() >= waiting_ && threads_.size() < most_threads_) {
    threads_.emplace_back([this] {
      while (const std::function<void()> next = take()) next();
    });
  }
  jobs_.push_back(std::move(job));
  work_.notify_one();
}

void ThreadPool::stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
    work_.notify_all();
  }
  threads_.clear();
}

std::function<void()> ThreadPool::take() {
  std::unique_lock lock(mutex_);
  ++waiting_;
  work_.wait(lock, [this] { return stopped_ || !jobs_.empty(); });
  --waiting_;
  if (stopped_) return nullptr;
  std::function<void()> job = std::move(jobs_.front());
  jobs_.pop_front();
  return job;
}

}  // namespace foveal
