#include "cuda_events.h"

#include <list>
#include <map>
#include <mutex>
#include <utility>

#include "backends/cuda/driver.h"

namespace foveal::python {
namespace {

/// Makes a GPU's primary context current, since Python may call from any thread.
class OnDevice {
 public:
  explicit OnDevice(Device device) { FOVEAL_CU(cuCtxPushCurrent, primary_context(device.index)); }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() {
    CUcontext popped = nullptr;
    cuda::warn_on_error(cuda::driver().cuCtxPopCurrent(&popped), "cuCtxPopCurrent");
  }

 private:
  static CUcontext primary_context(int index) {
    static std::mutex mutex;
    static auto& contexts = *new std::map<int, CUcontext>;
    const std::scoped_lock lock(mutex);
    CUcontext& context = contexts[index];
    if (context == nullptr) {
      CUdevice device = 0;
      FOVEAL_CU(cuDeviceGet, &device, index);
      FOVEAL_CU(cuDevicePrimaryCtxRetain, &context, device);
    }
    return context;
  }
};

struct HeldMemory {
  using Entries = std::list<std::pair<Event, std::shared_ptr<const void>>>;
  std::mutex mutex;
  Entries entries;
};

HeldMemory& held_memory() {
  // Never destroyed: at exit, the driver and the memory's owners may be gone already.
  static auto& held = *new HeldMemory;
  return held;
}

}  // namespace

Event::Event(Device device, Stream stream) : device_(device), stream_(stream) {
  const OnDevice on_device(device);
  CUevent event = nullptr;
  FOVEAL_CU(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
  handle_.reset(event, [](CUevent handle) {
    cuda::warn_on_error(cuda::driver().cuEventDestroy(handle), "cuEventDestroy");
  });
  FOVEAL_CU(cuEventRecord, event, static_cast<CUstream>(stream));
}

void Event::precede(Stream stream) const {
  // The per-thread stream has one handle but is another stream on each thread.
  if (stream == stream_ && stream != CU_STREAM_PER_THREAD) return;
  const OnDevice on_device(device_);
  FOVEAL_CU(cuStreamWaitEvent, static_cast<CUstream>(stream), handle_.get(), 0);
}

void Event::wait() const { FOVEAL_CU(cuEventSynchronize, handle_.get()); }

bool Event::reached() const {
  const CUresult result = cuda::driver().cuEventQuery(handle_.get());
  if (result == CUDA_ERROR_NOT_READY) return false;
  cuda::check(result, "cuEventQuery");
  return true;
}

void wait_for(Device device, Stream stream) {
  const OnDevice on_device(device);
  FOVEAL_CU(cuStreamSynchronize, static_cast<CUstream>(stream));
}

void hold_until(Event event, std::shared_ptr<const void> memory) {
  HeldMemory& held = held_memory();
  const std::scoped_lock lock(held.mutex);
  held.entries.emplace_back(std::move(event), std::move(memory));
}

void release_held_memory() {
  HeldMemory& held = held_memory();
  // Destroyed after the lock is given up, since a deleter may take the GIL or hold more memory.
  HeldMemory::Entries finished;
  const std::scoped_lock lock(held.mutex);
  while (!held.entries.empty() && held.entries.front().first.reached()) {
    finished.splice(finished.end(), held.entries, held.entries.begin());
  }
}

}  // namespace foveal::python
