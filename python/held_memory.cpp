#include "held_memory.h"

#include <list>
#include <mutex>
#include <utility>

namespace foveal::python {
namespace {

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
