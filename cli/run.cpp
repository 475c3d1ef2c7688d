#include <algorithm>

#include "command.h"
#include "foveal/unstable/fail.h"
#include "foveal/unstable/npy_files.h"
#include "foveal/unstable/tensors.h"
#include "foveal/unstable/text.h"

namespace foveal::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kShownValues = 6;

std::string first_values(const Tensor& tensor) {
  const auto size = static_cast<std::int64_t>(tensor.size());
  const auto values =
      to_vector<double>(tensor.reshaped({size}).rows(0, std::min(size, kShownValues)));
  return fmt::format("{:.6g}{}", fmt::join(values, " "), size > kShownValues ? " ..." : "");
}

class Run : public Command {
 public:
  void declare(Flags& flags) override {
    flags.positional("MODEL", model_, "An ONNX file, an engine file or hf:owner/repo/file.onnx");
    flags.positional("INPUT", inputs_, "NAME=FILE.npy, or FILE.npy in the model's order");
    flags.option("-o,--output", "DIR", folder_, "Write each output there as NAME.npy");
    flags.engine_options(options_);
  }

  int run() override {
    const Engine engine(model_, options_);
    const TensorMap inputs = read_inputs(engine, inputs_);
    std::vector<fs::path> paths;
    if (!folder_.empty()) paths = output_paths(engine, folder_, inputs_);
    const TensorMap outputs = engine.run(inputs);
    for (std::size_t i = 0; i < engine.outputs().size(); ++i) {
      const std::string& name = engine.outputs()[i].name;
      const Tensor& output = outputs.at(name);
      if (!paths.empty()) write_output(paths[i], output);
      print(fmt::format("{}\t{}\t{}\t{}\n", printable(name), name_of(output.dtype()),
                        shape_text(output.shape()),
                        paths.empty() ? first_values(output) : printable(paths[i].string())));
    }
    return kAllDone;
  }

 private:
  std::string model_;
  std::vector<std::string> inputs_;
  fs::path folder_;
  Options options_;
};

const RegisterCommand<Run> kRun("run", "Run a model on .npy files");

}  // namespace
}  // namespace foveal::cli
