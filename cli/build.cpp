#include <chrono>

#include "core/error.h"
#include "core/log.h"
#include "engine/state.h"
#include "engine_flags.h"
#include "foveal/unstable/tasks.h"

namespace foveal::cli {
namespace {

class Build : public Command {
 public:
  void declare(Flags& flags) override {
    flags.option("-o,--output", "FILE", output_,
                 "The engine file; without it, only fill the cache");
    flags.option("--recipe", "NAME|FILE", detector_.recipe, "The detector recipe to carry");
    flags.option("--labels", "FILE", detector_.labels_file, "The class names to carry");
    engine_.declare_with_trtexec(flags, output_);
    flags.heading("As in trtexec");
    flags.custom("--shapes", "S", "--opt-shapes, unless that is given",
                 [this](const std::string& text) { engine_.shapes = parse_shapes(text); });
  }

  int run() override {
    const auto start = std::chrono::steady_clock::now();
    engine_.settle();
    for (const auto& [name, shape] : engine_.shapes) {
      engine_.options.shapes.try_emplace(name, ShapeRange{.opt = shape});
    }
    if (!output_.empty()) check_output(output_);
    if (output_.empty() && !detector_.labels_file.empty()) {
      log(LogLevel::warning, "--labels has no effect without -o");
    }

    const Engine engine = build();
    if (!output_.empty()) engine.save(output_);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    log(LogLevel::info, "{} for {} in {:.1f} s",
        output_.empty() ? "built" : "wrote " + output_.string(),
        model_of(engine)->backend().device_name(), time.count());
    return kAllDone;
  }

 private:
  Engine build() {
    Engine engine(engine_.model, engine_.options);
    const bool sizes_known = engine.state()->router->preferred_shapes().has_value();
    if (!detector_.recipe.empty() || !detector_.labels_file.empty() ||
        unstable::recognize_task(engine).value_or("embed") != "embed") {
      // The file should hold every batch size that it will be run at, and no others.
      engine_.options.max_batch = model_of(engine)->options().max_batch.value_or(1);
      const Predictor detector(engine_.model, detector_, engine_.options);
      detector.warm_up();
      engine = detector.engine();
    } else if (!sizes_known) {
      log(LogLevel::warning, "{}: an input's size is open, so nothing is tuned; give --opt-shapes",
          engine_.model);
    }
    if (sizes_known) engine.warm_up();
    return engine;
  }

  EngineFlags engine_;
  PredictorOptions detector_;
  std::filesystem::path output_;
};

const RegisterCommand<Build> kBuild("build", "Tune a model and write an engine file");

}  // namespace
}  // namespace foveal::cli
