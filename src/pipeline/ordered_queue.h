#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <utility>

namespace foveal::pipeline {

/// Work that is finished in any order and taken in the order it came. T has `bool finished` and
/// `std::size_t weight`.
template <class T>
class OrderedQueue {
 public:
  OrderedQueue(std::size_t most_entries, std::size_t most_weight)
      : most_entries_(most_entries), most_weight_(most_weight) {}

  /// Waits for room, which an empty queue always has. False once the queue is cancelled.
  bool push(std::shared_ptr<T> entry) {
    std::unique_lock lock(mutex_);
    room_.wait(lock, [&] {
      return cancelled_ || entries_.empty() ||
             (entries_.size() < most_entries_ && weight_ + entry->weight <= most_weight_);
    });
    if (cancelled_) return false;
    weight_ += entry->weight;
    entries_.push_back(std::move(entry));
    if (entries_.size() == 1) head_.notify_all();
    return true;
  }

  void finish(T& entry) {
    const std::scoped_lock lock(mutex_);
    entry.finished = true;
    if (!entries_.empty() && entries_.front().get() == &entry) head_.notify_all();
  }

  /// Waits for the oldest entry to be finished. Null at the end.
  std::shared_ptr<T> pop() {
    std::unique_lock lock(mutex_);
    head_.wait(lock, [&] { return can_pop(); });
    if (cancelled_ || entries_.empty()) return nullptr;
    std::shared_ptr<T> entry = std::move(entries_.front());
    entries_.pop_front();
    weight_ -= entry->weight;
    room_.notify_one();
    return entry;
  }

  /// Whether pop() would return at once, after waiting up to `patience` for that.
  bool ready(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    return head_.wait_for(lock, patience, [&] { return can_pop(); });
  }

  /// Waits until it holds fewer than `count` entries, or is cancelled.
  void await_fewer(std::size_t count) {
    std::unique_lock lock(mutex_);
    room_.wait(lock, [&] { return cancelled_ || entries_.size() < count; });
  }

  /// Nothing more will be pushed.
  void close() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    head_.notify_all();
  }

  /// Ends every wait, now and later.
  void cancel() {
    const std::scoped_lock lock(mutex_);
    cancelled_ = true;
    head_.notify_all();
    room_.notify_all();
  }

 private:
  bool can_pop() const {
    return cancelled_ || (entries_.empty() ? closed_ : entries_.front()->finished);
  }

  std::size_t most_entries_;
  std::size_t most_weight_;
  std::mutex mutex_;
  std::condition_variable head_;
  std::condition_variable room_;
  std::deque<std::shared_ptr<T>> entries_;
  std::size_t weight_ = 0;
  bool closed_ = false;
  bool cancelled_ = false;
};

}  // namespace foveal::pipeline
