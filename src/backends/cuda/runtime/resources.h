#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "backends/backend.h"
#include "backends/cuda/lowering.h"
#include "gpu/memory.h"

namespace foveal::cuda {

/// A kernel's code on the GPU.
struct Function {
  Handle<CUmodule> module;
  CUfunction handle = nullptr;
  bool specialized = false;
  std::string store_key;
  /// Empty once the tuning store has it.
  std::string unsaved_cubin;
};

/// What the plans and contexts of one program share: kernels, weights and names. Thread-safe.
class ProgramResources {
 public:
  ProgramResources(Options options, std::shared_ptr<DeviceMemory> memory,
                   std::shared_ptr<TuningStore> store);
  /// Without a GPU, so that plans can be made for `target` but not loaded.
  ProgramResources(Options options, Target target);

  const Options& options() const { return options_; }
  const Target& target() const { return target_; }
  DeviceMemory& memory() const { return *memory_; }
  const Gpu& gpu() const { return memory_->gpu(); }
  /// The most that the program can hold: the GPU's memory, or Options::memory_limit.
  std::size_t memory_bytes() const;
  TuningStore& store() const { return *store_; }

  /// From memory, the tuning store or NVRTC. Unspecialized functions stay loaded; specialized ones
  /// live as long as their users. A `trial` is not stored unless it is asked for again as none.
  std::shared_ptr<const Function> function(const Kernel& kernel, bool specialized,
                                           bool trial = false);

  /// The one buffer for this constant, for as long as some view of it lives.
  View constant(Packed packed);
  /// Uploads a constant buffer, unless that is done.
  void make_resident(Buffer& buffer);

  /// The number by which a kernel's faults name this layer.
  std::uint32_t step_number(const std::string& name);
  std::string step_name(std::uint32_t number) const;

 private:
  struct Slot {
    std::mutex mutex;
    std::weak_ptr<Function> function;
    std::shared_ptr<Function> kept;
  };

  std::shared_ptr<Function> load(const Kernel& kernel, bool specialized) const;

  Options options_;
  Target target_;
  std::shared_ptr<DeviceMemory> memory_;
  std::shared_ptr<TuningStore> store_;

  mutable std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<Slot>> functions_;
  std::unordered_map<std::string, std::weak_ptr<Buffer>> constants_;
  std::size_t next_sweep_ = 0;
  std::unordered_map<std::string, std::uint32_t> step_numbers_;
  std::vector<std::string> step_names_;
};

}  // namespace foveal::cuda
