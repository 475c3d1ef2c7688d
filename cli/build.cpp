#include "foveal/build.h"

#include "engine_flags.h"
#include "stream_command.h"

namespace foveal::cli {
namespace {

class Build : public Command {
 public:
  void declare(Flags& flags) override {
    flags.option("-o,--output", "FILE", build_.output,
                 "The engine file; without it, only fill the cache");
    flags.option("--recipe", "NAME|FILE", build_.recipe, "The detector recipe to carry");
    flags.option("--labels", "FILE", build_.labels_file, "The class names to carry");
    declare_imgsz(flags, build_.imgsz);
    engine_.declare_with_trtexec(flags, build_.output);
    flags.heading("As in trtexec");
    flags.custom("--shapes", "S", "--opt-shapes, unless that is given",
                 [this](const std::string& text) { engine_.sizes.shapes = parse_shapes(text); });
  }

  int run() override {
    engine_.settle();
    for (const auto& [name, shape] : engine_.sizes.shapes) {
      engine_.options.shapes.try_emplace(name, ShapeRange{.opt = shape});
    }
    build(engine_.model, build_, engine_.options);
    return kAllDone;
  }

 private:
  EngineFlags engine_;
  BuildOptions build_;
};

const RegisterCommand<Build> kBuild("build", "Tune a model and write an engine file");

}  // namespace
}  // namespace foveal::cli
