#include "foveal/engine.h"

#include <algorithm>
#include <cstring>
#include <exception>
#include <random>

#include "backends/cuda/cuda_backend.h"
#include "core/convert.h"
#include "core/error.h"
#include "core/log.h"
#include "core/scope_exit.h"
#include "engine/state.h"

namespace foveal {
namespace {

using Idle = Engine::State::Idle;
using Queue = Engine::State::Queue;

/// Each idle context holds an arena, so a program that keeps making streams must share them.
constexpr std::size_t kMostIdleContexts = 8;
constexpr std::uintptr_t kPerThreadStream = 2;

std::optional<Queue> queue_of(std::optional<Stream> stream) {
  if (!stream) return std::nullopt;
  const bool per_thread = reinterpret_cast<std::uintptr_t>(*stream) == kPerThreadStream;
  return Queue{*stream, per_thread ? std::this_thread::get_id() : std::thread::id()};
}

/// Prefers the context whose work is already in order with the caller's, then one that has none.
Idle take_context(Engine::State& state, const std::optional<Queue>& queue) {
  const std::scoped_lock lock(state.mutex);
  auto found = std::ranges::find(state.idle.rbegin(), state.idle.rend(), queue, &Idle::queue);
  if (found == state.idle.rend()) {
    found = std::find_if(state.idle.rbegin(), state.idle.rend(),
                         [](const Idle& idle) { return !idle.queue; });
  }
  if (found == state.idle.rend()) {
    if (state.idle.size() < kMostIdleContexts)
      return {std::make_unique<ExecutionContext>(state.router)};
    --found;
  }
  Idle taken = std::move(*found);
  state.idle.erase(std::next(found).base());
  return taken;
}

void return_context(Engine::State& state, Idle idle) {
  if (!idle.context->is_pending()) idle.queue.reset();
  const std::scoped_lock lock(state.mutex);
  state.idle.push_back(std::move(idle));
}

std::vector<Idle> take_contexts(Engine::State& state, bool pending) {
  const std::scoped_lock lock(state.mutex);
  std::vector<Idle> taken;
  for (Idle& idle : state.idle) {
    if (idle.queue.has_value() == pending) taken.push_back(std::move(idle));
  }
  std::erase_if(state.idle, [](const Idle& idle) { return !idle.context; });
  return taken;
}

void run_samples(const Engine& engine, const std::vector<Shape>& shapes) {
  TensorMap samples;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    samples[engine.inputs()[i].name] = sample_input(engine.inputs()[i].dtype, shapes[i]);
  }
  try {
    engine.run(samples);
  } catch (const NumericError& error) {
    log(LogLevel::debug, "on made-up input: {}", error.what());
  }
}

/// Compiles the kernels that serve the profile's other sizes, by running its two ends.
void warm_up_extremes(const Engine& engine, const std::vector<Shape>& preferred) {
  const OpenModel& model = *engine.state()->model;
  if (!engine.device().is_cuda()) return;
  const std::vector<bool> batched = model.signature().declared_batched();
  for (const auto end : {&ShapeRange::min, &ShapeRange::max}) {
    std::vector<Shape> shapes = preferred;
    for (const auto& [name, range] : model.options().shapes) {
      const std::size_t i = input_index(engine.inputs(), name);
      shapes[i] = range.*end;
      if (batched[i]) shapes[i][0] = preferred[i][0];
    }
    try {
      if (shapes != preferred) run_samples(engine, shapes);
    } catch (const InvalidInput& error) {
      // A profile's ends only bound the sizes, and need not be ones that the model takes.
      log(LogLevel::debug, "at an end of the profile: {}", error.what());
    }
  }
}

}  // namespace

struct Context::State : ExecutionContext {
  using ExecutionContext::ExecutionContext;
};

Context::Context(std::unique_ptr<State> state) : state_(std::move(state)) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

TensorMap Context::run(const TensorMap& inputs, const RunOptions& options) {
  if (!state_) fail("the context has been moved from");
  return state_->run(inputs, options);
}

void Context::synchronize() {
  if (state_) state_->synchronize();
}

Engine::Engine(const std::string& model, const Options& options)
    : state_(std::make_shared<State>()) {
  state_->model = std::make_shared<OpenModel>(model, options);
  state_->router = std::make_shared<Router>(state_->model);
  if (!state_->model->options().strict || !device().is_cuda()) return;
  if (const auto shapes = state_->router->preferred_shapes()) {
    with_context(model, [&] {
      const Route route = state_->router->route(*shapes);
      route.program->check_fallbacks(route.pass_shapes());
    });
  }
}

const std::vector<TensorInfo>& Engine::inputs() const {
  return state_->model->signature().inputs();
}

const std::vector<TensorInfo>& Engine::outputs() const {
  return state_->model->signature().outputs();
}

const std::map<std::string, std::string>& Engine::metadata() const {
  return state_->model->graph().metadata;
}

Device Engine::device() const { return state_->model->options().device; }

TensorMap Engine::run(const TensorMap& inputs, const RunOptions& options) const {
  const std::optional<Queue> queue = queue_of(options.stream);
  Idle idle = take_context(*state_, queue);
  const ScopeExit give_back([&] { return_context(*state_, std::move(idle)); });
  if (std::exchange(idle.queue, queue) != queue) idle.context->synchronize();
  return idle.context->run(inputs, options);
}

void Engine::synchronize() const {
  std::exception_ptr first;
  for (Idle& idle : take_contexts(*state_, true)) {
    try {
      idle.context->synchronize();
    } catch (const Error& error) {
      if (first) write_log(LogLevel::warning, error.what());
      if (!first) first = std::current_exception();
    }
    return_context(*state_, std::move(idle));
  }
  if (first) std::rethrow_exception(first);
}

Context Engine::create_context() const {
  return Context(std::make_unique<Context::State>(state_->router));
}

void Engine::warm_up() const {
  Router& router = *state_->router;
  std::vector<std::optional<std::int64_t>> batches;
  for (const std::int64_t size : router.profile_sizes()) batches.emplace_back(size);
  if (batches.empty()) batches.emplace_back();
  for (const std::optional<std::int64_t>& rows : batches) {
    const auto shapes = router.preferred_shapes(rows);
    if (!shapes) {
      fail("{}: an input's size is not settled; give the shapes to tune for (--opt-shapes)",
           state_->model->name());
    }
    run_samples(*this, *shapes);
    if (rows == batches.front() || rows == batches.back()) warm_up_extremes(*this, *shapes);
  }
}

void Engine::save(const std::filesystem::path& path) const { state_->model->save(path); }

MemoryUsage Engine::memory_usage() const { return state_->model->backend().memory_usage(); }

void Engine::trim_memory() const {
  take_contexts(*state_, false);
  state_->model->backend().trim_memory();
}

std::shared_ptr<Model> model_of(const Engine& engine) { return engine.state()->model; }

Tensor sample_input(DType dtype, const Shape& shape) {
  if (!is_float(dtype)) return zeros(dtype, shape);
  Tensor tensor(DType::f32, shape);
  std::minstd_rand random(static_cast<unsigned>(tensor.size()));
  for (float& value : tensor.values<float>()) value = static_cast<float>(random()) * 0x1p-31F;
  return convert(tensor, dtype);
}

Tensor copy_to(const Tensor& tensor, Device device) {
  if (device.kind == Device::Kind::automatic) fail("copy_to needs cpu or cuda, not \"auto\"");
  if (device.is_cuda() || tensor.device().is_cuda()) return cuda::copy_to(tensor, device);
  Tensor copy(tensor.dtype(), tensor.shape());
  if (copy.size() > 0) std::memcpy(copy.data(), tensor.data(), copy.bytes());
  return copy;
}

}  // namespace foveal
