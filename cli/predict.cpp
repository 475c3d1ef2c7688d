#include <sstream>

#include "foveal/detector.h"
#include "foveal/predictor.h"
#include "foveal/unstable/fail.h"
#include "foveal/unstable/streams.h"
#include "stream_command.h"

namespace foveal::cli {
namespace {

/// Digits alone are an id.
void add_classes(std::vector<ClassChoice>& classes, const std::string& list) {
  std::istringstream rest(list + ',');
  for (std::string item; std::getline(rest >> std::ws, item, ',');) {
    item.erase(item.find_last_not_of(" \t") + 1);
    if (item.empty()) fail("\"{}\" is not like 0,2 or person,car", list);
    const bool is_id = item.find_first_not_of("0123456789") == std::string::npos;
    classes.push_back(is_id ? ClassChoice(parse_number<int>(item)) : ClassChoice(item));
  }
}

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
    flags
        .custom("--classes", "LIST", "Only these classes, as 0,2 or person,car",
                [this](const std::string& list) { add_classes(predictor_options_.classes, list); })
        .repeats = true;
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
