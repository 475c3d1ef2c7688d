#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <numeric>

#include "core/error.h"
#include "core/option_table.h"
#include "core/shape.h"
#include "engine/state.h"
#include "engine_flags.h"
#include "report.h"

namespace foveal::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Samples = std::vector<double>;

/// Long enough that starting and ending a burst cost under a thousandth of it.
constexpr double kBurstMilliseconds = 30;
constexpr double kLongestBurst = 2000;
constexpr auto kStatistics = {"min", "median", "mean", "p90", "p95", "p99", "max"};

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

Json statistics(Samples samples) {
  std::ranges::sort(samples);
  const std::int64_t count = std::ssize(samples);
  const auto percentile = [&](int p) { return samples[ceil_div(count * p, 100) - 1]; };
  return {{"samples", count},
          {"min", samples.front()},
          {"median", percentile(50)},
          {"mean", std::reduce(samples.begin(), samples.end()) / static_cast<double>(count)},
          {"p90", percentile(90)},
          {"p95", percentile(95)},
          {"p99", percentile(99)},
          {"max", samples.back()}};
}

std::string summary(const Json& result) {
  std::string text = fmt::format(
      "{} on {}, {}, {}\n{:.1f} runs a second, {:.1f} rows a second; ready in {:.2f} s\n\n",
      result["model"].get<std::string>(), result["device_name"].get<std::string>(),
      result["device"] == "cpu" ? "in the model's types" : result["precision"].get<std::string>(),
      result["shapes"].get<std::string>(), result["runs_per_second"].get<double>(),
      result["rows_per_second"].get<double>(), result["build_seconds"].get<double>());
  Rows rows{{"ms a run"}};
  rows[0].insert(rows[0].end(), kStatistics.begin(), kStatistics.end());
  for (std::string key : {"back_to_back", "without_copies", "with_copies", "enqueue"}) {
    if (!result.contains(key)) continue;
    const Json& times = result[key];
    std::ranges::replace(key, '_', ' ');
    rows.push_back({key});
    for (const char* name : kStatistics) {
      rows.back().push_back(fmt::format("{:.4f}", times[name].get<double>()));
    }
  }
  text += table(rows, 1);
  if (result["device"] == "cpu") return text;
  const auto size = [&](const char* key) { return bytes_text(result["memory"][key]); };
  return text + fmt::format("\nGPU memory: weights {}, activations {}, peak {}, reserved {}\n",
                            size("weight_bytes"), size("activation_bytes"), size("peak_bytes"),
                            size("reserved_bytes"));
}

class Bench : public Command {
 public:
  void declare(Flags& flags) override {
    engine_.declare_shapes(flags);
    flags.option("--input", "NAME=FILE", files_, "A .npy file to use instead of made-up values");
    flags.option("--warm-up,--warmUp", "MS", warm_up_, "Run this long before timing (200)");
    flags.option("--iterations", "N", iterations_, "The fewest runs of each kind (10)");
    flags.option("--duration", "SECONDS", duration_, "The least time for all of them (3)");
    flags.toggle("--profile,--dumpProfile", profile_, "Also time each step");
    flags.toggle("--json", json_, "Print JSON");
    engine_.declare_with_trtexec(flags, output_);
  }

  int run() override {
    engine_.settle();
    if (warm_up_ < 0 || duration_ < 0 || iterations_ < 1) {
      fail("--warm-up and --duration cannot be negative, and --iterations must be at least 1");
    }
    if (!output_.empty()) check_output(output_);
    const auto start = Clock::now();
    const Engine engine = open();
    const OpenModel& model = *engine.state()->model;
    const Route route = with_context(engine_.model, [&] { return prepare(engine); });
    if (!output_.empty()) {
      if (engine.state()->router->preferred_shapes()) engine.warm_up();
      engine.save(output_);
    }

    std::map<std::string, Shape> shapes;
    for (const auto& [name, tensor] : inputs_) shapes[name] = tensor.shape();
    const int lead = model.signature().lead();
    const std::int64_t rows = lead < 0 ? 1 : route.shapes[lead][0];
    Json result = {{"model", engine_.model},
                   {"device", engine.device().str()},
                   {"device_name", model.backend().device_name()},
                   {"precision", name_of(model.options().precision.value())},
                   {"shapes", shapes_text(shapes)},
                   {"batch", rows},
                   {"build_seconds", milliseconds_since(start) / 1e3}};
    const std::unique_ptr<Executor> executor = route.program->create_executor();
    const double each = engine.device().is_cuda() ? time_gpu(engine, executor->stream(), result)
                                                  : time_cpu(engine, result);
    result["runs_per_second"] = 1e3 / each;
    result["rows_per_second"] = 1e3 / each * static_cast<double>(rows);

    const MemoryUsage memory = engine.memory_usage();
    PlanReport plan = route.program->describe(route.pass_shapes());
    result["memory"] = {{"weight_bytes", plan.weight_bytes},
                        {"activation_bytes", plan.activation_bytes},
                        {"used_bytes", memory.used_bytes},
                        {"peak_bytes", memory.peak_bytes},
                        {"reserved_bytes", memory.reserved_bytes}};
    result["cpu_fallbacks"] = plan.cpu_fallbacks;
    if (profile_) {
      plan = profile(engine, route, *executor);
      result["steps"] = steps_json(plan, true);
    }
    print(json_ ? json_text(result) + "\n"
                : summary(result) + (profile_ ? "\n" + steps_table(plan, true) : ""));
    return kAllDone;
  }

 private:
  /// Without a profile, the batch to be measured is made the largest, so that it is one pass.
  Engine open() {
    Engine engine(engine_.model, engine_.options);
    inputs_ = read_inputs(engine, files_);
    for (const auto& [name, tensor] : inputs_) engine_.shapes[name] = tensor.shape();
    const OpenModel& model = *engine.state()->model;
    if (model.options().max_batch || model.signature().fixed_batch() != 1) return engine;
    const Shape lead = engine_.input_shapes(engine)[model.signature().lead()];
    if (lead.empty() || lead[0] <= 1) return engine;
    engine_.options.max_batch = lead[0];
    return Engine(engine_.model, engine_.options);
  }

  Route prepare(const Engine& engine) {
    const std::vector<Shape> shapes = engine_.input_shapes(engine);
    Route route = engine.state()->router->route(shapes);
    if (route.empty_outputs) fail("there is nothing to time in an empty batch");
    engine.state()->router->prepare(route);
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      const TensorInfo& input = engine.inputs()[i];
      if (!inputs_.contains(input.name)) inputs_[input.name] = sample_input(input.dtype, shapes[i]);
      if (inputs_[input.name].shape() != shapes[i]) fail("--batch contradicts --input");
    }
    return route;
  }

  double time_cpu(const Engine& engine, Json& result) const {
    const auto once = [&] { return time_of([&] { engine.run(inputs_); }); };
    repeat(warm_up_, 1, once);
    result["with_copies"] = result["without_copies"] =
        statistics(repeat(duration_ * 1e3, iterations_, once));
    return result["with_copies"]["mean"];
  }

  /// Returns the milliseconds that a run takes when the GPU is kept busy.
  double time_gpu(const Engine& engine, Stream stream, Json& result) const {
    Context context = engine.create_context();
    TensorMap resident;
    for (const auto& [name, tensor] : inputs_) resident[name] = copy_to(tensor, engine.device());
    const RunOptions queued{stream, engine.device()};
    const auto burst = [&](int runs) {
      const auto start = Clock::now();
      for (int i = 0; i < runs; ++i) context.run(resident, queued);
      context.synchronize();
      return milliseconds_since(start) / runs;
    };
    const double share = duration_ * 1e3 / 3;
    const double fastest = std::ranges::min(repeat(warm_up_, 2, [&] { return burst(1); }));
    const int runs = static_cast<int>(std::clamp(kBurstMilliseconds / fastest, 1.0, kLongestBurst));
    const std::uint64_t allocations = engine.memory_usage().allocations;
    result["back_to_back"] =
        statistics(repeat(share, ceil_div(iterations_, runs), [&] { return burst(runs); }));
    result["steady_allocations"] = engine.memory_usage().allocations - allocations;

    Samples enqueue;
    result["without_copies"] = statistics(repeat(share, iterations_, [&] {
      enqueue.push_back(time_of([&] { context.run(resident, queued); }));
      return enqueue.back() + time_of([&] { context.synchronize(); });
    }));
    result["enqueue"] = statistics(std::move(enqueue));

    const auto from_host = [&] { return time_of([&] { context.run(inputs_); }); };
    from_host();
    result["with_copies"] = statistics(repeat(share, iterations_, from_host));
    return result["back_to_back"]["median"];
  }

  /// Of the first pass.
  PlanReport profile(const Engine& engine, const Route& route, Executor& executor) const {
    const std::vector<Shape> shapes = route.pass_shapes();
    std::vector<Tensor> inputs;
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      const Tensor& given = inputs_.at(engine.inputs()[i].name);
      const Tensor input =
          given.shape() == shapes[i] ? given : sample_input(given.dtype(), shapes[i]);
      inputs.push_back(copy_to(input, engine.device()));
    }
    return executor.profile({inputs, true}, iterations_);
  }

  EngineFlags engine_;
  std::filesystem::path output_;
  std::vector<std::string> files_;
  TensorMap inputs_;
  double warm_up_ = 200;
  double duration_ = 3;
  int iterations_ = 10;
  bool profile_ = false;
  bool json_ = false;
};

const RegisterCommand<Bench> kBench("bench", "Measure a model's throughput and latency");

}  // namespace
}  // namespace foveal::cli
