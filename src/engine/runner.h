#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/context_pool.h"

namespace foveal {

/// The sizes that a pass may have, and the shapes to tune for.
struct Batching {
  /// The only size, or 0.
  std::int64_t fixed = 0;
  /// Otherwise the largest. Without one, a batch runs as it is given.
  std::optional<std::int64_t> largest = 1;
  std::int64_t smallest = 1;
  /// A size that is tuned besides those that follow from the other two.
  std::int64_t usual = 1;
  /// By input. The first run settles a size of -1, and a shape that is empty or missing.
  std::vector<Shape> shapes;
  /// More sets of input shapes to tune for, each with its number of rows.
  std::map<std::vector<Shape>, std::int64_t> others;
};

/// Runs a model on any number of rows, for engines and tasks alike. It splits a batch into passes,
/// pads the last by repeating rows, and returns exactly the rows asked for. Thread-safe.
///
/// One shape of row is tuned, at each of pass_sizes(), and so is any shape that the cache has a
/// build for. Others run on kernels that serve every shape.
class Runner {
 public:
  /// For a program whose inputs and outputs all have the rows as their first axis, and which keeps
  /// them apart. An empty batch runs one pass of zeros.
  Runner(std::shared_ptr<ModelProgram> program, Device device, Batching batching);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  virtual ~Runner() = default;

  /// Throws InvalidInput for shapes that are not allowed. Builds nothing.
  virtual Route route(std::vector<Shape> shapes);
  /// Tunes those of the route's shapes that repay it. A run does this first, but any thread may do
  /// it ahead. It refuses to tune while the caller is capturing `stream`.
  void prepare(const Route& route, std::optional<Stream> stream = {});
  /// Both steps.
  Route prepared_route(std::vector<Shape> shapes, std::optional<Stream> stream);

  /// Queues the run on `stream` if its results may stay on the GPU, and otherwise waits for them.
  virtual std::vector<Tensor> run(ExecutionContext& context, const RunRequest& request,
                                  std::optional<Stream> stream);
  /// Likewise, in a context from the pool.
  std::vector<Tensor> run(const RunRequest& request, std::optional<Stream> stream);

  /// An executor from the pool, for a caller that also copies to and from the device around its
  /// runs.
  std::shared_ptr<Executor> acquire() { return contexts_->acquire(program()); }
  std::vector<Tensor> run(Executor& executor, const RunRequest& request);

  ContextPool& contexts() const { return *contexts_; }
  /// The sizes that are tuned, rising. On a GPU a pass is padded up to one of them.
  const std::vector<std::int64_t>& pass_sizes() const { return sizes_; }

 protected:
  Runner(const std::string& name, Device device, Batching batching);

  bool is_queued(const RunRequest& request, std::optional<Stream> stream) const {
    return stream && on_gpu_ && (request.outputs_on_device || request.allocate_output);
  }
  virtual std::shared_ptr<ModelProgram> program() { return program_; }
  /// Empty if the route's inputs are one pass as they are. `least` is at most the largest size.
  std::vector<std::int64_t> passes_for(const Route& route, std::int64_t least = 1);
  /// Apart from the number of rows, these are the shapes to tune for. Sizes that nothing has
  /// settled yet are settled by the first shapes that ask.
  virtual bool is_tuned_row(std::span<const Shape> shapes, const std::vector<bool>& batched);
  /// On a GPU: this route's passes are padded up to pass_sizes().
  virtual bool pads(const Route& route) { return is_tuned_row(route.shapes, route.batched); }
  /// Batching::shapes, as far as runs have settled them.
  std::vector<Shape> tuned_shapes() const;

 private:
  void prepare_pass(const Route& route, const std::vector<Shape>& shapes, std::int64_t rows,
                    std::optional<Stream> stream);

  std::string name_;
  bool on_gpu_;
  std::vector<std::int64_t> sizes_;
  std::vector<Shape> given_shapes_;
  std::map<std::vector<Shape>, std::int64_t> other_shapes_;
  std::shared_ptr<ModelProgram> program_;
  std::shared_ptr<ContextPool> contexts_;

  mutable std::mutex mutex_;
  std::vector<Shape> tuned_shapes_;
  /// They have been built, so they are known to be valid.
  bool proven_ = false;
};

}  // namespace foveal
