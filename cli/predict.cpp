#include "foveal/detector.h"
#include "foveal/predictor.h"
#include "foveal/unstable/streams.h"
#include "stream_command.h"

namespace foveal::cli {
namespace {

/// `Model` is Predictor, or Detector, which takes the model for a detector.
template <class Model>
class Predict final : public StreamCommand {
 public:
  void declare(Flags& flags) override {
    flags.positional("MODEL", model_, "An ONNX file, an engine file, or hf:owner/repo/file.onnx");
    declare_inputs(flags);
    declare_outputs(flags);
    declare_format(flags);
    declare_model_flags(flags, predictor_options_);
    flags.engine_options(options_);
  }

  int run() override {
    unstable::check_options(stream_options_);
    unstable::choose_batch(model_, inputs_, options_);
    const Model model(model_, predictor_options_, options_);
    return run_job([&] { return stream(model, inputs_, stream_options_).job(); });
  }

 private:
  std::string model_;
  PredictorOptions predictor_options_;
};

const RegisterCommand<Predict<Predictor>> kPredict("predict", "Run any model on photos and videos");
const RegisterCommand<Predict<Detector>> kDetect("detect", "Find objects in photos and videos");

}  // namespace
}  // namespace foveal::cli
