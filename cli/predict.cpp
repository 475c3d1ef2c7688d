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
    flags.option("--recipe", "NAME|FILE", predictor_options_.recipe,
                 "How to feed and read the model; by default it is told from the model");
    flags.option("--conf", "X", predictor_options_.conf, "The score that a box must pass");
    flags.option("--iou", "X", predictor_options_.iou, "The overlap at which a box hides another");
    flags.option("--max-det", "N", predictor_options_.max_det, "The most boxes in one image");
    flags.option("--labels", "FILE", predictor_options_.labels_file,
                 "Class names: a list, a table with ids, JSON or YAML");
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
