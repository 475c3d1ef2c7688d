#include <unistd.h>

#include "backends/cpu/cpu_backend.h"
#include "backends/cuda/cuda_backend.h"
#include "command.h"
#include "core/error.h"
#include "core/file.h"
#include "core/library.h"
#include "engine/tuning_cache.h"
#include "formats/hub/http.h"
#include "foveal/version.h"
#include "media/codec_library.h"
#include "media/ffmpeg.h"
#include "report.h"

namespace foveal::cli {
namespace {

cuda::Component probe(const std::string& name, const std::function<std::string()>& describe) {
  try {
    return {name, true, describe()};
  } catch (const Error& error) {
    return {name, false, error.what()};
  }
}

std::string describe_runtime() {
  const cpu::RuntimeInfo runtime = cpu::runtime_info();
  return fmt::format("{}, {}", runtime.version, runtime.path);
}

std::string describe_nvjpeg() {
  try {
    return Library::open("libnvjpeg.so.13", {"nvidia/cu13/lib"}).path();
  } catch (const DeviceError&) {
    fail<DeviceError>("get it with `pip install 'nvidia-nvjpeg>=13,<14'` or the CUDA toolkit");
  }
}

std::string describe_ffmpeg() { return media::Ffmpeg::get().version(); }

std::string describe_cache(const std::filesystem::path& folder) {
  if (folder.empty()) fail("there is no home folder; set FOVEAL_CACHE_DIR");
  std::error_code ignored;
  std::filesystem::path existing = std::filesystem::absolute(folder, ignored);
  while (!std::filesystem::exists(existing, ignored) && existing.has_relative_path()) {
    existing = existing.parent_path();
  }
  if (::access(existing.c_str(), W_OK | X_OK) != 0) fail_io(folder, "write (set FOVEAL_CACHE_DIR)");
  return folder;
}

class Doctor : public Command {
 public:
  void declare(Flags& flags) override { flags.engine_options(options_); }

  int run() override {
    if (options_.cache_dir.empty()) options_.cache_dir = default_cache_dir();
    std::vector<cuda::Component> components = cuda::survey();
    const cuda::Component runtime = probe("ONNX Runtime", describe_runtime);
    components.insert(
        components.end(),
        {runtime, probe("nvJPEG (faster JPEG)", describe_nvjpeg),
         probe("ffmpeg (video)", describe_ffmpeg), probe("AVIF pictures", media::avif_summary),
         probe("HEIC pictures", media::heic_summary), probe("libcurl (hf: models)", curl_summary),
         probe("cache", [&] { return describe_cache(options_.cache_dir); })});
    Rows rows;
    for (const cuda::Component& component : components) {
      rows.push_back({component.found ? "ok" : "missing", component.name, component.detail});
    }
    print(fmt::format("foveal {}\n{}\n", version(), table(rows)));

    if (!runtime.found) fail<DeviceError>("nothing can run without ONNX Runtime");
    const bool by_name = options_.device.is_cuda();
    if (options_.device.kind == Device::Kind::automatic) options_.device = Device::cuda();
    const cuda::Component gpu = probe("", [&] {
      if (!options_.device.is_cuda()) fail("--device cpu is given");
      return cuda::make_backend(options_)->device_name();
    });
    if (by_name && !gpu.found) fail<DeviceError>("{}", gpu.detail);
    print(fmt::format("Models run on {}: {}\n", gpu.found ? options_.device.str() : "the CPU",
                      gpu.detail));
    return kAllDone;
  }

 private:
  Options options_;
};

const RegisterCommand<Doctor> kDoctor("doctor",
                                      "List the GPU and libraries found, and what is missing");

}  // namespace
}  // namespace foveal::cli
