#pragma once

#include <memory>
#include <string>

#include "gpu/driver.h"
#include "gpu/target.h"

namespace foveal::cuda {

/// One GPU and its primary context, which PyTorch and other CUDA code in the process share.
class Gpu {
 public:
  /// Throws DeviceError if there is no such GPU, or it is too old. It stays open for good.
  static const Gpu& open(int index);

  /// Makes the GPU current on this thread, as every driver call needs, and restores what was.
  /// It also lets the thread allocate and wait while the caller captures a graph on some stream,
  /// which CUDA's default capture mode forbids.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu) noexcept;
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    bool pushed_ = false;
    CUstreamCaptureMode capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

  int index() const { return index_; }
  const std::string& name() const { return name_; }
  const Target& target() const { return target_; }
  std::size_t total_bytes() const { return total_bytes_; }
  /// Some virtual GPUs have no stream-ordered allocator.
  bool has_memory_pools() const { return has_memory_pools_; }

  /// A stream that does not wait for the default stream.
  Handle<CUstream> create_stream() const;
  Handle<CUevent> create_event(bool timed = false) const;
  /// Host memory that the GPU can address.
  std::shared_ptr<void> allocate_pinned(std::size_t bytes) const;

  /// Takes over `handle`, to be released by `destroy` with this GPU current.
  template <class T, class Destroy>
  std::shared_ptr<T> own(T* handle, Destroy destroy) const {
    return {handle, [this, destroy](T* owned) {
              const Scope scope(*this);
              warn_on_error(destroy(owned), "releasing a CUDA handle");
            }};
  }

 private:
  explicit Gpu(int index);

  int index_;
  CUcontext context_ = nullptr;
  std::string name_;
  Target target_;
  std::size_t total_bytes_ = 0;
  bool has_memory_pools_ = false;
};

}  // namespace foveal::cuda
