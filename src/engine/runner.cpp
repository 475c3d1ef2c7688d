#include "engine/runner.h"

#include <exception>
#include <mutex>

#include "core/error.h"
#include "core/shape.h"
#include "engine/batching.h"
#include "engine/model_program.h"
#include "engine/rows.h"

namespace foveal {

struct Runner::State {
  std::shared_ptr<Program> program;
  std::vector<std::int64_t> sizes;
  bool pads = false;
  std::mutex mutex;
  std::vector<std::unique_ptr<Executor>> idle;
  std::vector<Shape> first_row;

  bool is_first_row(const std::vector<Shape>& row) {
    const std::scoped_lock lock(mutex);
    if (first_row.empty()) first_row = row;
    return first_row == row;
  }
};

Runner::Runner(std::shared_ptr<Program> program, Device device, Batching batching)
    : state_(std::make_shared<State>()) {
  if (batching.fixed <= 0 && batching.largest < 1) fail("the largest batch must be at least 1");
  state_->program = std::move(program);
  state_->sizes =
      batching.fixed > 0 ? std::vector{batching.fixed} : tuned_sizes(1, 1, batching.largest);
  state_->pads = device.is_cuda();
}

Runner::~Runner() = default;

std::shared_ptr<Executor> Runner::acquire() const {
  std::unique_ptr<Executor> executor;
  {
    const std::scoped_lock lock(state_->mutex);
    if (!state_->idle.empty()) {
      executor = std::move(state_->idle.back());
      state_->idle.pop_back();
    }
  }
  if (!executor) executor = state_->program->create_executor();
  executor->use_stream(std::nullopt);
  return {executor.release(),
          [state = state_, failures = std::uncaught_exceptions()](Executor* released) {
            std::unique_ptr<Executor> owned(released);
            // After a failure it may hold queued work and errors that are not the next user's.
            if (std::uncaught_exceptions() > failures) return;
            const std::scoped_lock lock(state->mutex);
            state->idle.push_back(std::move(owned));
          }};
}

std::vector<Tensor> Runner::run(Executor& executor, const RunRequest& request) const {
  const std::vector<Shape> shapes = shapes_of(request.inputs);
  for (const Shape& shape : shapes) {
    if (shape.empty() || shape[0] != shapes[0][0]) {
      fail("inputs {} and {} do not share a batch axis", shape_text(shapes[0]), shape_text(shape));
    }
  }
  const std::int64_t rows = shapes.at(0)[0];
  const std::vector<bool> batched(shapes.size(), true);
  const bool tune = state_->is_first_row(with_rows(shapes, batched, 1));
  const auto* program = dynamic_cast<const ModelProgram*>(state_->program.get());
  const std::vector<std::int64_t> passes = plan_passes(rows, state_->sizes, tune && state_->pads);
  for (std::size_t i = 0; i < passes.size(); ++i) {
    if (i > 0 && passes[i] == passes[i - 1]) continue;
    const std::vector<Shape> pass = with_rows(shapes, batched, passes[i]);
    if (tune || (program != nullptr && program->was_tuned(pass))) state_->program->prepare(pass);
  }
  return passes[0] == rows ? executor.run(request) : run_passes(executor, request, batched, passes);
}

std::vector<std::int64_t> Runner::pass_sizes() const { return state_->sizes; }

}  // namespace foveal
