#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <string>
#include <thread>
#include <vector>

#include "pipeline/pipeline.h"

namespace foveal::cli {

/// Counts a job's results for its progress bar and its summary.
class JobMeter {
 public:
  using Clock = std::chrono::steady_clock;

  explicit JobMeter(const std::vector<std::string>& inputs);

  /// `writing` is the time that the item took to write. `resumed` counts inputs of an earlier run.
  void count(const pipeline::Item& item, Clock::duration writing, std::size_t resumed);

  std::size_t results() const { return images_ + frames_ + failed_; }
  std::size_t failed() const { return failed_; }

  /// "33 images, 1 failed, 2 other files skipped, in 4.1 s (8.3 a second); slowest stage: ..."
  std::string summary(const pipeline::Statistics& statistics, std::size_t resumed) const;

 private:
  /// Results a second since the first, which may have waited for the model to be built.
  double rate() const;
  void show(const pipeline::Item& item, std::size_t resumed);

  bool on_terminal_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point first_;
  Clock::time_point shown_;
  Clock::duration writing_{};
  std::size_t images_ = 0;
  std::size_t frames_ = 0;
  std::size_t failed_ = 0;
  std::size_t videos_ = 0;
  std::string video_;
  std::size_t video_length_ = 0;
  /// 0 until the inputs are counted.
  std::atomic<std::size_t> total_ = 0;
  std::jthread counter_;
};

}  // namespace foveal::cli
