#include "gpu/gpu.h"

#include <array>
#include <map>
#include <mutex>

#include "core/error.h"

namespace foveal::cuda {

const Gpu& Gpu::open(int index) {
  static std::mutex mutex;
  // Never destroyed: static objects may release memory after this function's own are gone.
  static auto& gpus = *new std::map<int, Gpu>;
  const std::scoped_lock lock(mutex);
  const auto found = gpus.find(index);
  return found != gpus.end() ? found->second : gpus.emplace(index, Gpu(index)).first->second;
}

Gpu::Gpu(int index) : index_(index) {
  int count = 0;
  FOVEAL_CU(cuDeviceGetCount, &count);
  if (index >= count) fail<DeviceError>("there is no GPU {}: the driver sees {}", index, count);
  CUdevice device = 0;
  FOVEAL_CU(cuDeviceGet, &device, index);
  std::array<char, 256> name{};
  FOVEAL_CU(cuDeviceGetName, name.data(), name.size(), device);
  name_ = name.data();
  FOVEAL_CU(cuDeviceTotalMem, &total_bytes_, device);

  const auto attribute = [device](CUdevice_attribute which) {
    int value = 0;
    FOVEAL_CU(cuDeviceGetAttribute, &value, which, device);
    return value;
  };
  target_.sm = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
               attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  target_.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  target_.shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  has_memory_pools_ = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0;
  if (target_.sm < 80) {
    fail<DeviceError>("the {} has compute capability {}.{}, and foveal needs 8.0 (Ampere) or later",
                      name_, target_.sm / 10, target_.sm % 10);
  }
  FOVEAL_CU(cuDevicePrimaryCtxRetain, &context_, device);
}

Gpu::Scope::Scope(const Gpu& gpu) noexcept {
  CUcontext current = nullptr;
  if (driver().cuCtxGetCurrent(&current) != CUDA_SUCCESS || current != gpu.context_) {
    // If this fails, so does the call that the scope is for, and that one throws.
    pushed_ = driver().cuCtxPushCurrent(gpu.context_) == CUDA_SUCCESS;
  }
  driver().cuThreadExchangeStreamCaptureMode(&capture_mode_);
}

Gpu::Scope::~Scope() {
  driver().cuThreadExchangeStreamCaptureMode(&capture_mode_);
  CUcontext popped = nullptr;
  if (pushed_) warn_on_error(driver().cuCtxPopCurrent(&popped), "cuCtxPopCurrent");
}

Handle<CUstream> Gpu::create_stream() const {
  const Scope scope(*this);
  CUstream stream = nullptr;
  FOVEAL_CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return own(stream, driver().cuStreamDestroy);
}

Handle<CUevent> Gpu::create_event(bool timed) const {
  const Scope scope(*this);
  CUevent event = nullptr;
  FOVEAL_CU(cuEventCreate, &event, timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING);
  return own(event, driver().cuEventDestroy);
}

std::shared_ptr<void> Gpu::allocate_pinned(std::size_t bytes) const {
  const Scope scope(*this);
  void* memory = nullptr;
  FOVEAL_CU(cuMemHostAlloc, &memory, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
  return own(memory, driver().cuMemFreeHost);
}

}  // namespace foveal::cuda
