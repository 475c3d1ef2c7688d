#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backends/backend.h"

namespace foveal {

/// How the first axis, shared by every input and output, is cut into passes.
struct Batching {
  /// The only size that a pass may have, or 0.
  std::int64_t fixed = 0;
  /// Otherwise the largest. Passes are padded up to one of a few sizes, each tuned on first use.
  std::int64_t largest = 1;
};

/// Runs a program on any number of rows, 0 included: splits, pads by repeating rows, and returns
/// exactly the rows asked for. An empty batch runs one pass of zeros. The first shape of row that
/// it sees is tuned for, as is any that has been before; others run on kernels that serve any
/// shape. Thread-safe.
class Runner {
 public:
  Runner(std::shared_ptr<Program> program, Device device, Batching batching);
  ~Runner();

  /// An executor from a pool, which it rejoins when released.
  std::shared_ptr<Executor> acquire() const;

  std::vector<Tensor> run(Executor& executor, const RunRequest& request) const;

  /// The sizes that a pass may have, rising.
  std::vector<std::int64_t> pass_sizes() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace foveal
