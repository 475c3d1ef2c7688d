#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "device/machine.h"

namespace emulator {

/// Why a kernel stopped. `reason` is null if it ran to its end.
struct Failure {
  const char* reason = nullptr;
  /// The faulting instruction, or the call that was refused.
  const void* code = nullptr;
};

/// Runs `machine.block`, whose threads are fibers that switch only when one has to wait.
Failure run_block(Machine& machine, const KernelImage& kernel, const void* params,
                  std::size_t shared_bytes);

/// Sets the function pointers of `machine`.
void install_instructions(Machine& machine);

// The rest is for the running thread, and for signal handlers that interrupt it.

[[noreturn]] void abandon_block(const char* reason, const void* code);

int sync_block(bool vote);
void sync_some(int barrier, int threads);

/// Each lane's operands, or null for a lane that takes no part.
using Lanes = std::array<void*, 32>;
/// Waits for the lanes of `mask`. The last to arrive executes the instruction for them all.
void sync_warp(unsigned mask, void* operands, void (*execute)(const Lanes&));

std::span<unsigned char> static_shared();
std::span<unsigned char> dynamic_shared();

struct PendingCopy {
  unsigned char* to;
  std::array<unsigned char, 16> bytes;
  int width;
  /// The number of commits since it was started.
  int age;
};
std::vector<PendingCopy>& pending_copies();

}  // namespace emulator
