#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <vector>

#include "core/scope_exit.h"
#include "pipeline/pipeline.h"
#include "pipeline/queues.h"
#include "pipeline/sidecars.h"
#include "pipeline/source.h"

namespace foveal::pipeline {

struct Batch {
  std::vector<Item> items;
  /// One for each item. Empty for a video frame.
  std::vector<Source> sources;
  /// Jobs of the current stage that have yet to end.
  std::atomic<std::size_t> jobs = 0;
  std::once_flag failed;
  /// Ends the run when the reader gets here.
  std::exception_ptr failure;
  bool finished = false;
  std::size_t weight = 0;
};

using BatchPointer = std::shared_ptr<Batch>;

/// Sums Statistics::seconds from many threads.
class StageTimes {
 public:
  /// Measures until the end of the scope.
  [[nodiscard]] auto measure(Stage stage, std::size_t threads) {
    return ScopeExit([this, stage, threads, start = std::chrono::steady_clock::now()] {
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
      seconds_[static_cast<int>(stage)] += time.count() / static_cast<double>(threads);
    });
  }

  std::array<double, kStages> seconds() const {
    std::array<double, kStages> seconds{};
    for (std::size_t i = 0; i < kStages; ++i) seconds[i] = seconds_[i];
    return seconds;
  }

 private:
  std::array<std::atomic<double>, kStages> seconds_{};
};

/// The front of the pipeline: lists the inputs, reads them ahead on several threads, and cuts the
/// files and video frames into batches.
class Batcher {
 public:
  /// `emit` gets each batch in order, then null. It holds the batcher back by not returning.
  Batcher(std::size_t size, StageTimes& times, std::stop_token stop,
          std::function<void(const BatchPointer&)> emit);

  void start(std::vector<std::string> inputs, Pipeline::Selector select);
  /// After a stop: waits for its threads.
  void join();

  std::size_t skipped() const { return skipped_; }

 private:
  struct Read {
    Source source;
    std::exception_ptr failure;
    bool finished = false;
    std::size_t weight = 0;
  };

  void list(const std::vector<std::string>& inputs, const Pipeline::Selector& select);
  void gather();
  void take(Source source);
  /// False if a file that was merely found turns out to be no video.
  bool take_frames(Source& source, const Item& video);
  void skip(const std::string& path);
  void add(Item item, Source source, std::size_t weight);
  void dispatch();

  std::size_t size_;
  StageTimes& times_;
  std::stop_token stop_;
  std::function<void(const BatchPointer&)> emit_;
  OrderedQueue<Read> reads_;
  BatchPointer open_;
  Sidecars sidecars_;
  std::atomic<std::size_t> skipped_ = 0;
  Workers readers_;
  /// One lists and one gathers.
  Workers leaders_{2};
};

}  // namespace foveal::pipeline
