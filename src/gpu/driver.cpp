#include "gpu/driver.h"

#include <atomic>

#include "core/error.h"
#include "core/log.h"

namespace foveal::cuda {
namespace {

std::atomic<CUresult> last_reported = CUDA_SUCCESS;

std::string_view describe(const Driver& api, CUresult result) {
  const char* text = nullptr;
  return api.cuGetErrorString(result, &text) == CUDA_SUCCESS ? text : "unknown error";
}

Driver load() {
  const Library library = [] {
    try {
      return Library::open("libcuda.so.1");
    } catch (const DeviceError&) {
      fail<DeviceError>("no NVIDIA driver (libcuda.so.1) is installed");
    }
  }();
  int version = 0;
  if (library.get<decltype(cuDriverGetVersion)>("cuDriverGetVersion")(&version) != CUDA_SUCCESS ||
      version < 13000) {
    fail<DeviceError>(
        "the NVIDIA driver supports CUDA {}.{}; install driver 580 or later for CUDA 13",
        version / 1000, version % 1000 / 10);
  }
  Driver api{library};
  if (const CUresult result = api.cuInit(0); result != CUDA_SUCCESS) {
    fail<DeviceError>("the NVIDIA driver cannot start: {}", describe(api, result));
  }
  return api;
}

}  // namespace

const Driver& driver() {
  // Never destroyed: other static objects release their handles through it.
  static const Driver& api = *new Driver(load());
  return api;
}

void check(CUresult result, std::string_view call) {
  if (result == CUDA_SUCCESS) return;
  last_reported = result;
  fail<DeviceError>("{} failed: {}", call, describe(driver(), result));
}

void warn_on_error(CUresult result, std::string_view call) noexcept {
  // At exit the driver may go first, and takes everything with it.
  if (result == CUDA_SUCCESS || result == CUDA_ERROR_DEINITIALIZED) return;
  if (last_reported.exchange(result) == result) return;
  log(LogLevel::warning, "{} failed: {}", call, describe(driver(), result));
}

}  // namespace foveal::cuda
