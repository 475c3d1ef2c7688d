#include "foveal/verify.h"

#include "engine_flags.h"

namespace foveal::cli {
namespace {

class Verify : public Command {
 public:
  void declare(Flags& flags) override {
    flags.positional("MODEL", engine_.model,
                     "An ONNX file, an engine file or hf:owner/repo/file.onnx");
    flags.option("INPUT", "", verify_.files,
                 "Photos and folders of them, or [NAME=]FILE.npy; by default random numbers");
    flags.option("--recipe", "NAME|FILE", verify_.recipe,
                 "How to feed photos; by default it is told from the model");
    flags.option("--seed", "N", verify_.seed, "Seeds the random numbers");
    engine_.declare_shapes(flags);
    flags.engine_options(engine_.options);
  }

  int run() override {
    verify_.sizes = engine_.sizes;
    verify_.on_line = [](std::string_view line) { print(std::string(line) + "\n"); };
    return verify(engine_.model, verify_, engine_.options).agrees ? kAllDone : kSomeFailed;
  }

 private:
  EngineFlags engine_;
  VerifyOptions verify_;
};

const RegisterCommand<Verify> kVerify(
    "verify", "Compare an engine with ONNX Runtime, layer by layer if they differ");

}  // namespace
}  // namespace foveal::cli
