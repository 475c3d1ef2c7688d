#pragma once

#include <cuda.h>

#include <cstddef>
#include <functional>
#include <mutex>
#include <string>

namespace emulator {

constexpr int kSharedBytes = 163 << 10;
constexpr int kSharedBytesUnasked = 48 << 10;
constexpr std::size_t kMemoryBytes = std::size_t{8} << 30;
/// Memory that nothing has written. Every float type reads it as NaN.
constexpr unsigned char kPoison = 0xff;

/// Held by every call that touches shared state, and while a kernel runs.
std::unique_lock<std::recursive_mutex> lock_driver();

bool has_context();

/// Prints the reason, which a CUresult has no room for, and returns `result`.
CUresult refuse(CUresult result, const std::string& reason);

/// Prints a line for tests that count calls, while FOVEAL_EMULATOR_TRACE is set.
void trace(const char* event, const char* subject = "");

/// Runs `work` now, or records it if the stream is capturing.
CUresult enqueue(CUstream stream, std::function<CUresult()> work);
bool is_capturing(CUstream stream);

/// A launch to run later, with a copy of its parameters. Empty if it breaks a limit.
std::function<CUresult()> prepare_launch(const CUlaunchConfig& config, CUfunction function,
                                         const void* parameters);

/// Poisoned memory between two pages that fault.
class GuardedMemory {
 public:
  /// Throws std::bad_alloc.
  GuardedMemory(std::size_t bytes, std::size_t alignment);
  ~GuardedMemory();
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;

  unsigned char* data() const { return data_; }
  std::size_t size() const { return size_; }
  /// Has anything been written to the gaps that alignment leaves before the guard pages?
  bool is_overrun() const;

 private:
  unsigned char* mapping_;
  std::size_t mapped_;
  unsigned char* data_;
  std::size_t size_;
};

}  // namespace emulator
