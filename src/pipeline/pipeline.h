#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "pipeline/inputs.h"
#include "pipeline/task.h"

namespace foveal::pipeline {

enum class Stage : std::uint8_t {
  reading,
  decoding,
  nvjpeg,
  video,
  first_batch,
  inference,
  finishing
};
constexpr std::size_t kStages = 7;

struct Statistics {
  /// Files that hold neither an image nor a video.
  std::size_t skipped = 0;
  std::size_t decoded_on_gpu = 0;
  /// By Stage: the seconds that it worked, over its number of threads.
  std::array<double, kStages> seconds{};
};

/// Runs a task over inputs:
///
///     list -> read (threads) -> batch -> decode (threads, nvJPEG) -> infer (threads) -> finish
///
/// Two queues keep the order and bound the work in flight: one of files that are being read, and
/// one of batches, which also counts their pixels.
class Pipeline {
 public:
  /// Called in order for each input. Returns the first frame that is wanted, or nothing to leave
  /// the input out.
  using Selector = std::function<std::optional<std::int64_t>(const Input&)>;

  Pipeline(Task task, std::vector<std::string> inputs, const StreamOptions& options,
           Selector select = {});
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline();

  /// As ResultStream::next(). For one thread at a time, as is ready().
  std::optional<Item> next();
  /// Whether next() would return at once, after waiting up to `patience` for that.
  bool ready(std::chrono::milliseconds patience);
  /// From any thread.
  void stop();

  Statistics statistics() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace foveal::pipeline
