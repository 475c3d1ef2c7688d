#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace foveal {

/// Threads that run jobs, oldest first, and start only when there is work for them. Jobs must not
/// throw. Whoever submits them bounds their number.
class ThreadPool {
 public:
  explicit ThreadPool(std::size_t most_threads) : most_threads_(most_threads) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { stop(); }

  std::size_t size() const { return most_threads_; }
  void submit(std::function<void()> job);
  /// Waits for the jobs that are running, and drops all others.
  void stop();

 private:
  /// Empty once the pool is stopped.
  std::function<void()> take();

  std::size_t most_threads_;
  std::mutex mutex_;
  std::condition_variable work_;
  std::deque<std::function<void()>> jobs_;
  std::size_t waiting_ = 0;
  bool stopped_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace foveal
