#include "engine/input_watch.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "core/log.h"
#include "engine/router.h"
#include "engine/samples.h"
#include "engine/state.h"

namespace foveal {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t kMeasuredRows = 8;
constexpr std::int64_t kEveryRow = INT32_MAX;
constexpr int kQueuedLooks = 16;
/// A look at inputs on the GPU takes some 20 µs. After this many, a loop that runs without a pause,
/// as a benchmark does, is only looked at now and then.
constexpr int kCloseLooks = 64;
constexpr auto kBetweenLooks = 4ms;

std::vector<Tensor> made_up_inputs(const Model& model, std::span<const Shape> shapes) {
  std::vector<Tensor> inputs;
  inputs.reserve(shapes.size());
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    inputs.push_back(sample_input(model.signature().inputs()[i].dtype, shapes[i]));
  }
  return inputs;
}

}  // namespace

InputWatch::InputWatch(Router& router)
    : router_(router),
      precision_(router.model().precision()),
      queued_looks_left_(precision_.is_measured() ? 0 : kQueuedLooks) {}

bool InputWatch::should_look(std::span<const Tensor> inputs, std::optional<Stream> stream,
                             bool queued) {
  if (precision_.ignores_inputs()) return false;
  if (queued) {
    if (queued_looks_left_ <= 0 || precision_.is_fixed()) return false;
  } else if (std::ranges::any_of(inputs, [](const Tensor& x) { return x.device().is_cuda(); })) {
    if (precision_.has_seen_natural_input()) return false;
    if (looks_ >= kCloseLooks && Clock::now() - last_look_.load() < kBetweenLooks) return false;
  }
  return !stream || !router_.model().backend().is_capturing(*stream);
}

void InputWatch::before(ExecutionContext& context, std::span<const Tensor> inputs,
                        std::optional<Stream> stream, bool queued) {
  if (!precision_.is_on() || !should_look(inputs, stream, queued)) return;
  // What earlier runs found must not be taken for this one's.
  context.synchronize();
  with_context(router_.model().name(), [&] {
    measure_given_samples();
    try {
      const Route route =
          context.has_route_for(inputs) ? context.route() : router_.route(shapes_of(inputs));
      if (route.rows() == 0) return;
      Executor& executor = context.executor_for(route.program);
      executor.use_stream(stream);
      const bool closely = looks_ < kCloseLooks;
      if (closely) ++looks_;
      const std::optional<InputKind> kind = kind_of(inputs, executor, closely);
      last_look_ = Clock::now();
      if (kind) {
        precision_.measure_inputs(*route.program, *kind, [&] {
          return samples_of(route, inputs, executor, kMeasuredRows);
        });
        queued_looks_left_ = 0;
        return;
      }
      if (queued) --queued_looks_left_;
      if (!precision_.is_measured())
        measure_for_build(made_up_inputs(router_.model(), route.shapes), false);
    } catch (const InvalidInput& error) {
      // If the inputs are at fault, the run says so in its own words.
      log(LogLevel::debug, "not measured: {}", error.what());
    }
  });
}

void InputWatch::before_warm_up(const std::vector<Shape>& shapes) {
  if (!precision_.is_on()) return;
  with_context(router_.model().name(), [&] {
    measure_given_samples();
    if (precision_.is_measured()) return;
    try {
      measure_for_build(made_up_inputs(router_.model(), shapes), false);
    } catch (const InvalidInput& error) {
      log(LogLevel::debug, "not measured: {}", error.what());
    }
  });
  queued_looks_left_ = 0;
}

void InputWatch::measure_given_samples() {
  std::call_once(given_samples_, [this] {
    const Model& model = router_.model();
    // A task has used the photos.
    if (precision_.is_measured() && !has_sample_arrays(model.options())) return;
    for (const std::vector<Tensor>& inputs : read_sample_arrays(model)) {
      measure_for_build(inputs, true);
      queued_looks_left_ = 0;
    }
  });
}

void InputWatch::measure_for_build(const std::vector<Tensor>& inputs, bool is_real) {
  const Route route = router_.route(shapes_of(inputs));
  if (route.rows() == 0) return;
  const std::unique_ptr<Executor> executor = route.program->create_executor();
  InputKind kind = kind_of(inputs, *executor, true).value_or(InputKind{});
  kind.is_natural = is_real;
  precision_.measure_for_build(*route.program, kind,
                               samples_of(route, inputs, *executor, is_real ? kEveryRow : 1));
}

MeasuredPrecision::Samples InputWatch::samples_of(const Route& route,
                                                  std::span<const Tensor> inputs,
                                                  Executor& executor, std::int64_t most) const {
  const std::int64_t rows = route.rows();
  const std::int64_t fixed = router_.model().signature().fixed_batch();
  const bool is_least = rows <= 0 || rows == std::max<std::int64_t>(fixed, 1);
  const RowAnalysis found = is_least ? RowAnalysis() : router_.analysis(route);
  const std::int64_t size = std::max(fixed, found.least_rows);
  MeasuredPrecision::Samples samples;
  if (is_least || !found.obstacle.empty()) {
    samples.emplace_back(inputs.begin(), inputs.end());
  } else {
    const std::int64_t passes = (rows + size - 1) / size;
    const std::int64_t count = std::min(passes, most);
    for (std::int64_t sample = 0; sample < count; ++sample) {
      const std::int64_t first = sample * passes / count * size;
      std::vector<Tensor>& part = samples.emplace_back(inputs.begin(), inputs.end());
      for (std::size_t i = 0; i < part.size(); ++i) {
        if (route.batched[i])
          part[i] = padded(executor, inputs[i].rows(first, std::min(first + size, rows)), size);
      }
    }
  }
  // The measurement runs on another stream.
  executor.synchronize();
  return samples;
}

std::vector<Tensor> InputWatch::mending(
    ExecutionContext& context, const RunRequest& request, std::optional<Stream> stream,
    const std::function<std::vector<Tensor>(const RunRequest&)>& run) {
  context.synchronize();
  // The caller is asked for each result's memory once.
  std::map<std::size_t, Tensor> given;
  RunRequest repeatable = request;
  if (request.allocate_output) {
    repeatable.allocate_output = [&](std::size_t index, DType dtype, const Shape& shape) {
      const auto [entry, is_new] = given.try_emplace(index);
      if (is_new || entry->second.shape() != shape)
        entry->second = request.allocate_output(index, dtype, shape);
      return entry->second;
    };
  }
  while (true) {
    const unsigned revision = precision_.revision();
    try {
      return run(repeatable);
    } catch (const NumericError& error) {
      const Route& route = context.route();
      Executor& executor = context.executor_for(route.program);
      executor.use_stream(stream);
      const auto every_row = [&] { return samples_of(route, request.inputs, executor, kEveryRow); };
      if (!precision_.mend(*route.program, revision, error.what(), every_row)) throw;
    }
  }
}

}  // namespace foveal
