#include "cuda/block.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "cuda/driver.h"

/// Leaves this stack, noting its top in `from`, for the one whose top is `to`.
extern "C" void switch_stack(void** from, void* to);

// swapcontext() would make a system call on every switch.
asm(R"(
  .pushsection .text
  .hidden switch_stack
  .globl switch_stack
switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
  .popsection
)");

namespace emulator {
namespace {

constexpr int kMostThreads = 1024;
constexpr std::size_t kStackBytes = 64 << 10;

struct Thread {
  void* stack = nullptr;
  unsigned mask = 0;
  void* operands = nullptr;
  void (*execute)(const Lanes&) = nullptr;
  std::vector<PendingCopy> copies;
};

struct Warp {
  unsigned live = 0;
  unsigned waiting = 0;
};

struct Block {
  Machine* machine = nullptr;
  const KernelImage* kernel = nullptr;
  const void* params = nullptr;
  std::size_t shared_bytes = 0;

  int size = 0;
  int started = 0;
  int live = 0;
  int current = 0;
  std::array<Thread, kMostThreads> threads;
  std::array<Warp, kMostThreads / 32> warps;
  /// Taken from the back, so that one warp runs as far ahead of the others as it can.
  std::vector<int> ready;
  std::vector<int> at_barrier;
  std::array<std::vector<int>, 16> at_named_barrier;
  int votes = 0;
  int vote_result = 0;

  std::vector<std::unique_ptr<GuardedMemory>> stacks;
  std::size_t stacks_used = 0;
  void* launcher = nullptr;
  Failure failure;
};

Block block;

void make_current(int thread) {
  block.current = thread;
  block.machine->thread.x = thread;
}

void release_barrier_if_full() {
  if (block.live == 0 || std::ssize(block.at_barrier) != block.live) return;
  block.vote_result = std::exchange(block.votes, 0);
  block.ready.swap(block.at_barrier);
}

/// As on the GPU, lanes that have returned are not waited for.
void execute_if_complete(int thread) {
  Warp& warp = block.warps[thread / 32];
  const Thread& leader = block.threads[thread];
  const unsigned members = leader.mask & warp.live;
  if ((members & ~warp.waiting) != 0) return;
  const int first = thread / 32 * 32;
  Lanes lanes{};
  for (int lane = 0; lane < 32; ++lane) {
    if ((members >> lane & 1) == 0) continue;
    const Thread& member = block.threads[first + lane];
    if (member.mask != leader.mask || member.execute != leader.execute) return;
    lanes[lane] = member.operands;
  }
  leader.execute(lanes);
  warp.waiting &= ~members;
  for (int lane = 31; lane >= 0; --lane) {
    if (lanes[lane] != nullptr) block.ready.push_back(first + lane);
  }
}

void finish_thread() {
  Warp& warp = block.warps[block.current / 32];
  warp.live &= ~(1U << block.current % 32);
  --block.live;
  for (int lane = 0; lane < 32 && warp.waiting != 0; ++lane) {
    if ((warp.waiting >> lane & 1) != 0) execute_if_complete(block.current / 32 * 32 + lane);
  }
  release_barrier_if_full();
}

void switch_away(void** from);

/// Threads that never wait all run on one stack, at the cost of a call each.
void run_new_threads() {
  while (block.started < block.size) {
    make_current(block.started++);
    block.threads[block.current].copies.clear();
    block.kernel->run(block.machine, block.params);
    finish_thread();
  }
  void* finished = nullptr;
  switch_away(&finished);
}

void* new_stack() {
  if (block.stacks_used == block.stacks.size()) {
    block.stacks.push_back(std::make_unique<GuardedMemory>(kStackBytes, 16));
  }
  // Staggered, or the tops of all stacks would compete for the same few cache lines.
  const std::size_t index = block.stacks_used++;
  auto* top =
      reinterpret_cast<void**>(block.stacks[index]->data() + kStackBytes - index % 32 * 128);
  top[-1] = nullptr;
  top[-2] = reinterpret_cast<void*>(&run_new_threads);
  return top - 8;
}

void switch_away(void** from) {
  if (!block.ready.empty()) {
    make_current(block.ready.back());
    block.ready.pop_back();
    void** next = &block.threads[block.current].stack;
    if (next != from) switch_stack(from, *next);
  } else if (block.started < block.size) {
    switch_stack(from, new_stack());
  } else {
    if (block.live > 0) block.failure.reason = "deadlock: threads wait at different barriers";
    switch_stack(from, block.launcher);
  }
}

}  // namespace

Failure run_block(Machine& machine, const KernelImage& kernel, const void* params,
                  std::size_t shared_bytes) {
  block.machine = &machine;
  block.kernel = &kernel;
  block.params = params;
  block.shared_bytes = shared_bytes;
  block.size = block.live = static_cast<int>(machine.block_size.x);
  block.started = block.votes = 0;
  block.ready.clear();
  block.at_barrier.clear();
  block.at_named_barrier = {};
  block.stacks_used = 0;
  block.failure = {};
  for (int first = 0; first < block.size; first += 32) {
    block.warps[first / 32] = {~0U >> std::max(first + 32 - block.size, 0), 0};
  }
  std::ranges::fill(static_shared(), kPoison);
  std::ranges::fill(dynamic_shared(), kPoison);
  switch_away(&block.launcher);
  return block.failure;
}

void abandon_block(const char* reason, const void* code) {
  block.failure = {reason, code};
  void* abandoned = nullptr;
  switch_stack(&abandoned, block.launcher);
  __builtin_unreachable();
}

int sync_block(bool vote) {
  block.votes += vote ? 1 : 0;
  block.at_barrier.push_back(block.current);
  release_barrier_if_full();
  switch_away(&block.threads[block.current].stack);
  return block.vote_result;
}

void sync_some(int barrier, int threads) {
  std::vector<int>& waiting = block.at_named_barrier[barrier % 16];
  waiting.push_back(block.current);
  if (std::ssize(waiting) == threads) {
    block.ready.insert(block.ready.end(), waiting.begin(), waiting.end());
    waiting.clear();
  }
  switch_away(&block.threads[block.current].stack);
}

void sync_warp(unsigned mask, void* operands, void (*execute)(const Lanes&)) {
  const unsigned bit = 1U << block.current % 32;
  if ((mask & bit) == 0) abandon_block("a lane is missing from its own mask", nullptr);
  Thread& thread = block.threads[block.current];
  thread.mask = mask;
  thread.operands = operands;
  thread.execute = execute;
  block.warps[block.current / 32].waiting |= bit;
  execute_if_complete(block.current);
  switch_away(&thread.stack);
}

std::span<unsigned char> static_shared() {
  return {block.kernel->shared_begin, block.kernel->shared_end};
}

std::span<unsigned char> dynamic_shared() {
  return {block.machine->dynamic_shared, block.shared_bytes};
}

std::vector<PendingCopy>& pending_copies() { return block.threads[block.current].copies; }

}  // namespace emulator
