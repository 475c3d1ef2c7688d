#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#pragma GCC visibility push(default)

namespace foveal {

/// Where memory lives and work runs.
struct Device {
  enum class Kind : std::uint8_t { automatic, cpu, cuda };

  Kind kind = Kind::automatic;
  int index = 0;

  static constexpr Device cpu() { return {Kind::cpu, 0}; }
  static constexpr Device cuda(int index = 0) { return {Kind::cuda, index}; }

  /// Reads "auto", "cpu", "cuda" or "cuda:N".
  static Device parse(std::string_view text);

  bool is_cuda() const { return kind == Kind::cuda; }
  std::string str() const;

  friend bool operator==(const Device&, const Device&) = default;
};

/// A `cudaStream_t` or `CUstream`. Null is the legacy default stream.
using Stream = void*;

/// A source of GPU memory that replaces foveal's pool. It is called from any thread.
class DeviceAllocator {
 public:
  virtual ~DeviceAllocator() = default;

  /// Returns memory aligned to 256 bytes that work queued on `stream` from now on may use, or null
  /// when there is none.
  virtual void* allocate(std::size_t bytes, Stream stream) = 0;

  /// Work already queued on `stream` may still use the memory.
  virtual void deallocate(void* pointer, std::size_t bytes, Stream stream) noexcept = 0;
};

/// The GPU memory of one engine, its contexts and their results. All zero on the CPU.
struct MemoryUsage {
  std::size_t used_bytes = 0;
  std::size_t peak_bytes = 0;
  /// Held from the driver, in use or not.
  std::size_t reserved_bytes = 0;
  /// Calls to the allocator so far.
  std::uint64_t allocations = 0;
};

}  // namespace foveal

#pragma GCC visibility pop
