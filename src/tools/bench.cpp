#include "foveal/bench.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <numeric>

#include "core/error.h"
#include "core/shape.h"
#include "engine/state.h"
#include "foveal/unstable/npy_files.h"
#include "tools/arguments.h"

namespace foveal {
namespace {

using Clock = std::chrono::steady_clock;
using Samples = std::vector<double>;

/// Long enough that starting and ending a burst cost under a thousandth of it.
constexpr double kBurstMilliseconds = 30;
constexpr double kLongestBurst = 2000;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

template <class Body>
double time_of(const Body& body) {
  const auto start = Clock::now();
  body();
  return milliseconds_since(start);
}

Samples repeat(double milliseconds, std::size_t at_least, const std::function<double()>& sample) {
  const auto start = Clock::now();
  Samples samples;
  while (samples.size() < at_least || milliseconds_since(start) < milliseconds) {
    samples.push_back(sample());
  }
  return samples;
}

Timing timing_of(Samples samples) {
  std::ranges::sort(samples);
  const std::int64_t count = std::ssize(samples);
  const auto percentile = [&](int p) { return samples[ceil_div(count * p, 100) - 1]; };
  return {.samples = samples.size(),
          .min = samples.front(),
          .median = percentile(50),
          .mean = std::reduce(samples.begin(), samples.end()) / static_cast<double>(count),
          .p90 = percentile(90),
          .p95 = percentile(95),
          .p99 = percentile(99),
          .max = samples.back()};
}

/// Without a profile, the batch to be measured is made the largest, so that it is one pass.
Engine with_one_pass(const Engine& engine, const InputSizes& sizes, Options options) {
  const Model& model = *engine.state()->model;
  if (model.options().max_batch || model.signature().fixed_batch() != 1) return engine;
  const Shape lead = input_shapes(engine, sizes)[model.signature().lead()];
  if (lead.empty() || lead[0] <= 1) return engine;
  options.max_batch = lead[0];
  return Engine(model.name(), options);
}

/// Builds for `sizes`, and makes up the inputs that are missing.
Route prepare_inputs(const Engine& engine, const InputSizes& sizes, TensorMap& inputs) {
  const std::vector<Shape> shapes = input_shapes(engine, sizes);
  Route route = engine.state()->router->route(shapes);
  if (route.empty_outputs) fail("there is nothing to time in an empty batch");
  engine.state()->router->prepare(route);
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    const TensorInfo& input = engine.inputs()[i];
    if (!inputs.contains(input.name)) inputs[input.name] = sample_input(input.dtype, shapes[i]);
    if (inputs[input.name].shape() != shapes[i]) {
      fail("input \"{}\" has shape {}, which contradicts the batch", input.name,
           shape_text(inputs[input.name].shape()));
    }
  }
  return route;
}

void time_cpu(const Engine& engine, const TensorMap& inputs, const BenchOptions& bench_options,
              Benchmark& result) {
  const auto once = [&] { return time_of([&] { engine.run(inputs); }); };
  repeat(bench_options.warm_up_milliseconds, 1, once);
  result.with_copies =
      timing_of(repeat(bench_options.seconds * 1e3, bench_options.iterations, once));
  result.without_copies = result.with_copies;
  result.runs_per_second = 1e3 / result.with_copies.mean;
}

void time_gpu(const Engine& engine, const TensorMap& inputs, const BenchOptions& bench_options,
              Stream stream, Benchmark& result) {
  Context context = engine.create_context();
  TensorMap resident;
  for (const auto& [name, tensor] : inputs) resident[name] = copy_to(tensor, engine.device());
  const RunOptions queued{stream, engine.device()};
  const auto burst = [&](int runs) {
    const auto start = Clock::now();
    for (int i = 0; i < runs; ++i) context.run(resident, queued);
    context.synchronize();
    return milliseconds_since(start) / runs;
  };
  const double share = bench_options.seconds * 1e3 / 3;
  const double fastest =
      std::ranges::min(repeat(bench_options.warm_up_milliseconds, 2, [&] { return burst(1); }));
  const int runs = static_cast<int>(std::clamp(kBurstMilliseconds / fastest, 1.0, kLongestBurst));
  const std::uint64_t allocations = engine.memory_usage().allocations;
  result.back_to_back = timing_of(
      repeat(share, ceil_div(bench_options.iterations, runs), [&] { return burst(runs); }));
  result.steady_allocations = engine.memory_usage().allocations - allocations;

  Samples enqueue;
  result.without_copies = timing_of(repeat(share, bench_options.iterations, [&] {
    enqueue.push_back(time_of([&] { context.run(resident, queued); }));
    return enqueue.back() + time_of([&] { context.synchronize(); });
  }));
  result.enqueue = timing_of(std::move(enqueue));

  const auto from_host = [&] { return time_of([&] { context.run(inputs); }); };
  from_host();
  result.with_copies = timing_of(repeat(share, bench_options.iterations, from_host));
  result.runs_per_second = 1e3 / result.back_to_back->median;
}

/// The inputs of the route's first pass, on the engine's device.
std::vector<Tensor> first_pass(const Engine& engine, const Route& route, const TensorMap& inputs) {
  const std::vector<Shape> shapes = route.pass_shapes();
  std::vector<Tensor> pass;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    const Tensor& given = inputs.at(engine.inputs()[i].name);
    const Tensor input =
        given.shape() == shapes[i] ? given : sample_input(given.dtype(), shapes[i]);
    pass.push_back(copy_to(input, engine.device()));
  }
  return pass;
}

}  // namespace

Benchmark bench(const std::string& model, const BenchOptions& bench_options,
                const Options& options) {
  if (bench_options.warm_up_milliseconds < 0 || bench_options.seconds < 0 ||
      bench_options.iterations < 1) {
    fail("the warm-up and the duration cannot be negative, and iterations must be at least 1");
  }
  if (!bench_options.save_engine.empty()) check_engine_path(bench_options.save_engine);

  const auto start = Clock::now();
  Engine engine(model, options);
  TensorMap inputs = read_inputs(engine, bench_options.files, bench_options.tensors);
  InputSizes sizes = bench_options.sizes;
  for (const auto& [name, tensor] : inputs) sizes.shapes[name] = tensor.shape();
  engine = with_one_pass(engine, sizes, options);
  const Route route = with_context(model, [&] { return prepare_inputs(engine, sizes, inputs); });
  if (!bench_options.save_engine.empty()) {
    if (engine.state()->router->preferred_shapes()) engine.warm_up();
    engine.save(bench_options.save_engine);
  }

  const Model& opened = *engine.state()->model;
  const int lead = opened.signature().lead();
  Benchmark result{.model = model,
                   .device = engine.device(),
                   .device_name = opened.backend().device_name(),
                   .precision = opened.options().precision.value(),
                   .batch = lead < 0 ? 1 : route.shapes[lead][0],
                   .build_seconds = milliseconds_since(start) / 1e3,
                   .profiled = bench_options.profile};
  for (const auto& [name, tensor] : inputs) result.shapes[name] = tensor.shape();
  const std::unique_ptr<Executor> executor = route.program->create_executor();
  if (engine.device().is_cuda()) {
    time_gpu(engine, inputs, bench_options, executor->stream(), result);
  } else {
    time_cpu(engine, inputs, bench_options, result);
  }
  result.rows_per_second = result.runs_per_second * static_cast<double>(result.batch);

  result.memory = engine.memory_usage();
  result.plan = route.program->describe(route.pass_shapes());
  if (bench_options.profile) {
    const std::vector<Tensor> pass = first_pass(engine, route, inputs);
    result.plan.steps = executor->profile({pass, true}, bench_options.iterations).steps;
  }
  return result;
}

}  // namespace foveal
