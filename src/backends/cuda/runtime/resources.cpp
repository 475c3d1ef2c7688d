#include "backends/cuda/runtime/resources.h"

#include <algorithm>

#include "core/error.h"
#include "core/hash.h"
#include "gpu/compiler.h"

namespace foveal::cuda {

ProgramResources::ProgramResources(Options options, std::shared_ptr<DeviceMemory> memory,
                                   std::shared_ptr<TuningStore> store)
    : ProgramResources(std::move(options), memory->gpu().target()) {
  memory_ = std::move(memory);
  store_ = std::move(store);
}

ProgramResources::ProgramResources(Options options, Target target)
    // NOLINTNEXTLINE(performance-unnecessary-value-param): one small copy for each program.
    : options_(std::move(options)), target_(target) {
  target_.optimizations = Optimizations(options_.disable);
}

std::size_t ProgramResources::memory_bytes() const {
  constexpr std::size_t kH100Bytes = std::size_t{80} << 30;
  return std::min(memory_ ? gpu().total_bytes() : kH100Bytes,
                  options_.memory_limit.value_or(SIZE_MAX));
}

std::shared_ptr<Function> ProgramResources::load(const Kernel& kernel, bool specialized) const {
  const Compilation compilation{kernel.entry(), kernel.source(specialized), target_.sm,
                                kernel.is_exact()};
  auto function = std::make_shared<Function>();
  function->specialized = specialized;
  function->store_key = "kernel-" + compilation.hash();
  const std::optional<std::string> stored = store_->find(function->store_key);
  if (!stored) {
    if (options_.frozen) {
      fail<Unsupported>(
          "the engine is frozen, and kernel {} was not built for this GPU, these shapes and this "
          "version of foveal; `foveal build` builds it",
          kernel.function());
    }
    function->unsaved_cubin = compile(compilation);
  }

  const Gpu::Scope scope(gpu());
  CUmodule module = nullptr;
  FOVEAL_CU(cuModuleLoadData, &module, (stored ? *stored : function->unsaved_cubin).data());
  function->module = gpu().own(module, driver().cuModuleUnload);
  FOVEAL_CU(cuModuleGetFunction, &function->handle, module, compilation.entry.c_str());
  return function;
}

std::shared_ptr<const Function> ProgramResources::function(const Kernel& kernel, bool specialized,
                                                           bool trial) {
  std::string key = specialized ? content_hash(kernel.source(true)) : kernel.signature();
  key.append(std::to_string(kernel.shared_bytes()));
  std::unique_lock lock(mutex_);
  std::shared_ptr<Slot>& entry = functions_[key];
  if (!entry) entry = std::make_shared<Slot>();
  const std::shared_ptr<Slot> slot = entry;
  lock.unlock();

  const std::scoped_lock slot_lock(slot->mutex);
  std::shared_ptr<Function> function = slot->function.lock();
  if (!function) {
    function = load(kernel, specialized);
    if (kernel.shared_bytes() > 0) {
      const Gpu::Scope scope(gpu());
      FOVEAL_CU(cuFuncSetAttribute, function->handle,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                static_cast<int>(kernel.shared_bytes()));
    }
    slot->function = function;
    if (!specialized) slot->kept = function;
  }
  if (!trial && !function->unsaved_cubin.empty()) {
    store_->put(function->store_key, std::exchange(function->unsaved_cubin, {}));
  }
  return function;
}

View ProgramResources::constant(Packed packed) {
  // The buffer holds its source, so no other tensor can take that address while the entry counts.
  const std::string key =
      fmt::format("{} {} {} {} {} {}", packed.source.data(), name_of(packed.source.dtype()),
                  packed.source.shape(), packed.tag, name_of(packed.dtype), packed.shape);
  auto fresh = std::make_shared<Buffer>();
  fresh->kind = Buffer::Kind::constant;
  fresh->contents = [source = packed.source, make = std::move(packed.make)] { return make(); };
  View view = View::over(fresh, packed.dtype, packed.shape, row_major(packed.shape.size()));

  const std::scoped_lock lock(mutex_);
  if (constants_.size() >= next_sweep_) {
    std::erase_if(constants_, [](const auto& known) { return known.second.expired(); });
    next_sweep_ = constants_.size() * 2 + 1024;
  }
  std::weak_ptr<Buffer>& entry = constants_[key];
  if (std::shared_ptr<Buffer> known = entry.lock()) view.buffer = std::move(known);
  entry = view.buffer;
  return view;
}

void ProgramResources::make_resident(Buffer& buffer) {
  const std::scoped_lock lock(buffer.upload_mutex);
  if (!buffer.memory) buffer.memory = memory_->upload(buffer.contents());
}

std::uint32_t ProgramResources::step_number(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  const auto [entry, added] = step_numbers_.try_emplace(name, step_names_.size());
  if (added) step_names_.push_back(name);
  return entry->second;
}

std::string ProgramResources::step_name(std::uint32_t number) const {
  const std::scoped_lock lock(mutex_);
  return number < step_names_.size() ? step_names_[number] : "?";
}

}  // namespace foveal::cuda
