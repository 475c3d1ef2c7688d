#include "cuda_events.h"

#include <list>
#include <mutex>
#include <utility>

#include "gpu/capture.h"
#include "gpu/gpu.h"

namespace foveal::python {
namespace {

using cuda::Capture;
using cuda::Gpu;

std::optional<std::uint64_t> capture_on(Stream stream) {
  const std::optional<Capture> capture = Capture::of(static_cast<CUstream>(stream));
  return capture ? std::optional<std::uint64_t>(capture->id()) : std::nullopt;
}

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
  const Gpu& gpu = Gpu::open(device.index);
  const Gpu::Scope scope(gpu);
  capture_ = capture_on(stream);
  handle_ = gpu.create_event();
  FOVEAL_CU(cuEventRecord, handle_.get(), static_cast<CUstream>(stream));
}

bool Event::is_being_captured() const { return capture_ && capture_ == capture_on(stream_); }

void Event::precede(Stream stream) const {
  // The per-thread stream has one handle but is another stream on each thread.
  if (stream == stream_ && stream != CU_STREAM_PER_THREAD) return;
  const Gpu::Scope scope(Gpu::open(device_.index));
  if (capture_ && !is_being_captured()) return;
  // A graph cannot wait for work outside it.
  if (!capture_ && capture_on(stream)) return wait();
  FOVEAL_CU(cuStreamWaitEvent, static_cast<CUstream>(stream), handle_.get(), 0);
}

void Event::wait() const {
  const Gpu::Scope scope(Gpu::open(device_.index));
  if (is_being_captured()) cuda::refuse_capture("a result is read before any replay has made it");
  if (!capture_) FOVEAL_CU(cuEventSynchronize, handle_.get());
}

bool Event::reached() const {
  if (capture_) return true;
  const Gpu::Scope scope(Gpu::open(device_.index));
  const CUresult result = cuda::driver().cuEventQuery(handle_.get());
  if (result == CUDA_ERROR_NOT_READY) return false;
  cuda::check(result, "cuEventQuery");
  return true;
}

void wait_for(Device device, Stream stream) {
  const Gpu::Scope scope(Gpu::open(device.index));
  if (capture_on(stream)) {
    cuda::refuse_capture("the call waits for its input; only run() with stream= does not");
  }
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
