#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "tasks/head.h"
#include "vision/payload_math.h"

namespace foveal {

/// Runs a network whose head writes payloads (vision/payload_math.h), and brings them to the host.
/// Thread-safe.
///
/// A payload's size is known only after the run, so recent ones serve as a guess. That much is
/// copied within the run's one wait. A larger payload takes a second copy, and one that had too
/// little room on the device takes a second run.
class Payloads {
 public:
  /// Sets the rows' `payload`, and returns a uint8 tensor for each.
  std::vector<Tensor> run(const ImageNetwork& network, const Head& head, Executor& executor,
                          std::span<vision::ImageRow> rows, vision::Size canvas) const;

 private:
  /// The largest of recent payloads, in bytes. A second copy costs little, so `latest_`, which says
  /// how much to copy, soon forgets. A second run costs much, so `peak_`, for the room, does not.
  mutable std::atomic<std::int64_t> latest_ = 0;
  mutable std::atomic<std::int64_t> peak_ = 0;
};

vision::PayloadHeader header_of(const Tensor& payload);

/// Part of a payload as a tensor that shares its memory.
Tensor payload_part(const Tensor& payload, std::int64_t offset, DType dtype, Shape shape);

}  // namespace foveal
