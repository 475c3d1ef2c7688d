#include "foveal/unstable/doctor.h"

#include "command.h"
#include "foveal/unstable/fail.h"
#include "foveal/version.h"
#include "report.h"

namespace foveal::cli {
namespace {

class Doctor : public Command {
 public:
  void declare(Flags& flags) override { flags.engine_options(options_); }

  int run() override {
    const auto [components, has_onnx_runtime, gpu] = doctor(options_);
    Rows rows;
    for (const Component& component : components) {
      rows.push_back({component.found ? "ok" : "missing", component.name, component.detail});
    }
    print(fmt::format("foveal {}\n{}\n", version(), table(rows)));

    if (!has_onnx_runtime) fail<DeviceError>("nothing can run without ONNX Runtime");
    if (options_.device.is_cuda() && !gpu.found) fail<DeviceError>("{}", gpu.detail);
    print(fmt::format("Models run on {}: {}\n", gpu.found ? gpu.name : "the CPU", gpu.detail));
    return kAllDone;
  }

 private:
  Options options_;
};

const RegisterCommand<Doctor> kDoctor("doctor",
                                      "List the GPU and libraries found, and what is missing");

}  // namespace
}  // namespace foveal::cli
