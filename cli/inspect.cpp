#include <nlohmann/json.hpp>

#include "backends/cpu/cpu_backend.h"
#include "backends/cuda/cuda_backend.h"
#include "core/error.h"
#include "core/option_table.h"
#include "core/shape.h"
#include "core/text.h"
#include "engine/state.h"
#include "engine_flags.h"
#include "formats/foreign.h"
#include "graph/passes/passes.h"
#include "report.h"

namespace foveal::cli {
namespace {

using Metadata = std::map<std::string, std::string>;

/// For a height or width that nothing settles.
constexpr std::int64_t kAssumedSize = 640;
constexpr std::size_t kLongestValue = 100;

std::string section(std::string_view title, const Rows& rows) {
  return rows.empty() ? "" : fmt::format("\n{}\n{}", title, table(rows));
}

std::string metadata_text(const Metadata& metadata) {
  Rows rows;
  for (const auto& [key, value] : metadata) {
    rows.push_back(
        {key, value.size() > kLongestValue
                  ? fmt::format("{}...", std::string_view(value).substr(0, kLongestValue))
                  : value});
  }
  return section("Metadata", rows);
}

/// Builds the text and the JSON side by side.
class Inspect : public Command {
 public:
  void declare(Flags& flags) override {
    flags.positional("MODEL", engine_.model, "An ONNX file, an engine file or a TensorRT plan");
    flags.toggle("--json", as_json_, "Print JSON");
    engine_.declare_shapes(flags);
    flags.engine_options(engine_.options);
  }

  int run() override {
    json_["model"] = engine_.model;
    if (const auto plan = parse_tensorrt_plan(read_start(engine_.model), engine_.model)) {
      add_foreign(*plan);
    } else {
      const Engine engine(engine_.model, engine_.options);
      add_contents(engine);
      add_plan(engine);
    }
    // In ASCII, since JSON need not escape the controls past it.
    print(as_json_ ? json_.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n" : text_);
    return kAllDone;
  }

 private:
  void add_foreign(const TensorRtPlan& plan) {
    json_.update({{"format", "tensorrt"},
                  {"version", plan.version},
                  {"metadata", plan.metadata},
                  {"rebuild", plan.rebuild_command}});
    text_ =
        fmt::format("{}: a TensorRT plan, version {}\n{}\nfoveal builds from ONNX instead:\n  {}\n",
                    printable(engine_.model), plan.version.empty() ? "unknown" : plan.version,
                    metadata_text(plan.metadata), printable(plan.rebuild_command));
  }

  void add_contents(const Engine& engine) {
    const ModelFile file = engine.state()->model->contents();
    const Options& options = file.options;
    const bool is_onnx = file.written_by.empty();
    json_.update({{"format", is_onnx ? "onnx" : "foveal"},
                  {"version", is_onnx ? Json() : Json(file.written_by)},
                  {"precision", name_of(options.precision.value())},
                  {"effort", name_of(options.effort.value())},
                  {"max_batch", options.max_batch ? Json(*options.max_batch) : Json()},
                  {"metadata", engine.metadata()},
                  {"recipe", file.recipe},
                  {"labels", file.labels},
                  {"profile", Json::object()},
                  {"tuned_for", Json::array()}});
    text_ = fmt::format(
        "{}: {}\n", printable(engine_.model),
        is_onnx ? "an ONNX model" : "an engine file from foveal " + printable(file.written_by));
    add_tensors("inputs", "Inputs", engine.inputs());
    add_tensors("outputs", "Outputs", engine.outputs());

    Rows rows;
    for (const auto& [name, range] : options.shapes) {
      json_["profile"][name] = {{"min", range.min}, {"opt", range.opt}, {"max", range.max}};
      rows.push_back({name, "min " + shape_text(range.min), "opt " + shape_text(range.opt),
                      "max " + shape_text(range.max)});
    }
    text_ += section("Profile", rows);
    rows = {{"precision", json_["precision"]}, {"effort", json_["effort"]}};
    if (options.max_batch) rows.push_back({"max batch", std::to_string(*options.max_batch)});
    if (!file.labels.empty()) rows.push_back({"labels", std::to_string(file.labels.size())});
    if (!file.recipe.empty()) rows.push_back({"recipe", "carried; --json prints it"});
    for (const auto& [fingerprint, tuning] : file.tunings) {
      json_["tuned_for"].push_back(fingerprint);
      rows.push_back({"tuned for", fmt::format("{} ({} entries)", fingerprint, tuning.size())});
    }
    text_ += section("Build", rows) + metadata_text(engine.metadata());
  }

  void add_tensors(const char* key, const char* title, const std::vector<TensorInfo>& tensors) {
    Rows rows;
    json_[key] = Json::array();
    for (const TensorInfo& info : tensors) {
      json_[key].push_back(
          {{"name", info.name}, {"dtype", name_of(info.dtype)}, {"shape", info.shape}});
      rows.push_back({info.name, std::string(name_of(info.dtype)), shape_text(info.shape)});
    }
    text_ += section(title, rows);
  }

  /// The plan on this GPU, or without one the plan that a GPU would start from.
  static PlanReport plan_of(const OpenModel& model, const Route& route) {
    const std::vector<Shape> shapes = route.pass_shapes();
    if (model.options().device.is_cuda()) {
      if (route.program->was_tuned(shapes)) route.program->prepare(shapes);
      return route.program->describe(shapes);
    }
    const Signature& signature = model.signature();
    const bool rebatched = signature.fixed_batch() == 1 && shapes[signature.lead()][0] > 1;
    Graph graph =
        rebatched ? model.network(with_rows(shapes, route.batched, 1)).graph : model.graph();
    simplify(graph, cpu::evaluate, Optimizations(model.options().disable));
    return cuda::describe_offline(graph, shapes, model.options());
  }

  void add_plan(const Engine& engine) {
    const OpenModel& model = *engine.state()->model;
    const std::string device =
        engine.device().is_cuda() ? model.backend().device_name() : "a Hopper GPU, untuned";
    std::map<std::string, Shape> shapes;
    PlanReport plan;
    try {
      const Route route = engine.state()->router->route(engine_.input_shapes(engine, kAssumedSize));
      const std::vector<Shape> pass = route.pass_shapes();
      for (std::size_t i = 0; i < pass.size(); ++i) shapes[engine.inputs()[i].name] = pass[i];
      plan = plan_of(model, route);
    } catch (const Error& error) {
      // The rest of the report is worth having even if the sizes assumed here do not fit.
      if (!engine_.shapes.empty() || engine_.batch) rethrow_with_context(engine_.model);
      json_.update({{"plan", nullptr}, {"plan_error", error.what()}});
      text_ += section("No plan; try --shapes", {{error.what()}});
      return;
    }
    json_["plan"] = {{"device", device},
                     {"shapes", shapes},
                     {"steps", steps_json(plan, false)},
                     {"weight_bytes", plan.weight_bytes},
                     {"activation_bytes", plan.activation_bytes},
                     {"cpu_fallbacks", plan.cpu_fallbacks}};
    text_ += fmt::format("\nPlan for {} on {}\n{}", printable(shapes_text(shapes)), device,
                         steps_table(plan, false));
    text_ += section("Memory", {{"weights", bytes_text(plan.weight_bytes)},
                                {"activations", bytes_text(plan.activation_bytes)}});
    Rows fallbacks;
    for (const std::string& fallback : plan.cpu_fallbacks) fallbacks.push_back({fallback});
    text_ += section("Left on the CPU", fallbacks.empty() ? Rows{{"nothing"}} : fallbacks);
  }

  EngineFlags engine_;
  bool as_json_ = false;
  Json json_;
  std::string text_;
};

const RegisterCommand<Inspect> kInspect("inspect", "Show a model's inputs, outputs and GPU plan");

}  // namespace
}  // namespace foveal::cli
