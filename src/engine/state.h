#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "engine/execution_context.h"

namespace foveal {

struct Engine::State {
  /// The stream that an idle context has work queued on. CUDA's per-thread stream has one handle
  /// for all threads, so the thread tells those apart.
  using Queue = std::pair<Stream, std::thread::id>;
  struct Idle {
    std::unique_ptr<ExecutionContext> context;
    std::optional<Queue> queue;
  };

  std::shared_ptr<OpenModel> model;
  std::shared_ptr<Router> router;
  std::mutex mutex;
  /// The most recently used is last.
  std::vector<Idle> idle;
};

/// Made-up elements for an input: floats from 0 to 1, and zeros, which are valid as indices.
Tensor sample_input(DType dtype, const Shape& shape);

}  // namespace foveal
