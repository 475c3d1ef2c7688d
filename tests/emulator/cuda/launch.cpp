// Modules and kernel launches.
#include <dlfcn.h>
#include <elf.h>
#include <fmt/format.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>

#include "cuda/block.h"
#include "cuda/driver.h"

struct CUfunc_st : std::enable_shared_from_this<CUfunc_st> {
  const emulator::KernelImage* kernel = nullptr;
  /// The shared object, for its line numbers.
  std::string image;
  unsigned shared_limit = emulator::kSharedBytesUnasked;
};

struct CUmod_st {
  void* library = nullptr;
  std::shared_ptr<CUfunc_st> function;
};

namespace emulator {
namespace {

constexpr unsigned kParamsBytes = 32764;
constexpr std::array kSignals{SIGSEGV, SIGILL, SIGFPE};

class TemporaryFile {
 public:
  explicit TemporaryFile(const std::string& bytes) {
    // dlopen() takes a name that it has seen for the same library.
    static int serial = 0;
    path_ = std::filesystem::temp_directory_path() /
            fmt::format("foveal-kernel-{}-{}.so", getpid(), serial++);
    std::ofstream(path_, std::ios::binary) << bytes;
  }
  ~TemporaryFile() { unlink(path()); }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;

  const char* path() const { return path_.c_str(); }

 private:
  std::filesystem::path path_;
};

/// While it exists, a fault in this thread ends the running block instead of the process.
class FaultHandler {
 public:
  FaultHandler() : thread_(gettid()) {
    active_ = this;
    struct sigaction action{};
    action.sa_sigaction = handle;
    action.sa_flags = SA_SIGINFO | SA_NODEFER;
    for (std::size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &action, &before_[i]);
  }
  ~FaultHandler() { restore(); }
  FaultHandler(const FaultHandler&) = delete;
  FaultHandler& operator=(const FaultHandler&) = delete;

 private:
  void restore() const {
    for (std::size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &before_[i], nullptr);
  }

  static void handle(int signal, siginfo_t* /*info*/, void* context) {
    if (gettid() != active_->thread_) return active_->restore();
    const greg_t code = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP];
    abandon_block(signal == SIGSEGV  ? "an access outside any allocation"
                  : signal == SIGILL ? "a misaligned access, an index outside an array, or a trap"
                                     : "an integer division by zero",
                  reinterpret_cast<const void*>(code));  // NOLINT(performance-no-int-to-ptr)
  }

  static inline const FaultHandler* active_ = nullptr;
  pid_t thread_;
  std::array<struct sigaction, kSignals.size()> before_{};
};

/// Empty where binutils' addr2line is missing.
std::string source_lines(const CUfunc_st& function, const void* code) {
  Dl_info place{};
  Dl_info module{};
  if (dladdr(code, &place) == 0 || dladdr(function.kernel, &module) == 0 ||
      place.dli_fbase != module.dli_fbase) {
    return {};
  }
  const TemporaryFile file(function.image);
  const std::string command =
      fmt::format("addr2line -is -e '{}' {:x}", file.path(),
                  static_cast<const char*>(code) - static_cast<const char*>(place.dli_fbase));
  // NOLINTNEXTLINE(bugprone-command-processor): the only argument is the emulator's own file.
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen(command.c_str(), "r"), pclose);
  std::string lines(1024, '\0');
  lines.resize(pipe ? std::fread(lines.data(), 1, lines.size(), pipe.get()) : 0);
  return lines;
}

Failure run_grid(Machine& machine, const KernelImage& kernel, const void* params,
                 const GuardedMemory& shared) {
  const FaultHandler handler;
  Dim& block = machine.block;
  for (block.z = 0; block.z < machine.grid_size.z; ++block.z) {
    for (block.y = 0; block.y < machine.grid_size.y; ++block.y) {
      for (block.x = 0; block.x < machine.grid_size.x; ++block.x) {
        const Failure failure = run_block(machine, kernel, params, shared.size());
        if (failure.reason != nullptr) return failure;
      }
    }
  }
  return {shared.is_overrun() ? "a write just outside dynamic shared memory" : nullptr};
}

struct alignas(128) Params {
  std::array<unsigned char, 128> bytes;
};

CUresult run(const CUfunc_st& function, const CUlaunchConfig& config, const Params* params) {
  const GuardedMemory shared(config.sharedMemBytes, 1024);
  Machine machine{.block_size = {config.blockDimX, 1, 1},
                  .grid_size = {config.gridDimX, config.gridDimY, config.gridDimZ},
                  .dynamic_shared = shared.data()};
  install_instructions(machine);
  const Failure failure = run_grid(machine, *function.kernel, params, shared);
  if (failure.reason == nullptr) return CUDA_SUCCESS;
  return refuse(
      CUDA_ERROR_LAUNCH_FAILED,
      fmt::format("{} in {}, block ({}, {}, {}), thread {}\n{}", failure.reason,
                  function.kernel->name, machine.block.x, machine.block.y, machine.block.z,
                  machine.thread.x, source_lines(function, failure.code)));
}

const char* broken_limit(const CUfunc_st& function, const CUlaunchConfig& config) {
  const auto within = [](unsigned count, unsigned most) { return count >= 1 && count <= most; };
  const auto static_bytes = function.kernel->shared_end - function.kernel->shared_begin;
  // The emulator's own variable and its padding lie among the static ones.
  constexpr int kSlack = 256;
  if (!within(config.gridDimX, 0x7fffffff) || !within(config.gridDimY, 65535) ||
      !within(config.gridDimZ, 65535)) {
    return "an empty or oversized grid";
  }
  if (!within(config.blockDimX, 1024) || config.blockDimY != 1 || config.blockDimZ != 1) {
    return "a block that is not a row of 1 to 1024 threads";
  }
  if (static_bytes > kSharedBytesUnasked + kSlack) return "over 48 KiB of static shared memory";
  if (config.sharedMemBytes > function.shared_limit ||
      static_bytes + config.sharedMemBytes > kSharedBytes + kSlack) {
    return "more shared memory than the function may have";
  }
  return function.kernel->params_bytes > kParamsBytes ? "too many parameters" : nullptr;
}

}  // namespace

std::function<CUresult()> prepare_launch(const CUlaunchConfig& config, CUfunction function,
                                         const void* parameters) {
  const auto lock = lock_driver();
  const char* name = function->kernel->name;
  if (const char* broken = broken_limit(*function, config)) {
    refuse(CUDA_ERROR_INVALID_VALUE, fmt::format("{} has {}", name, broken));
    return {};
  }
  trace("launch", name);
  std::vector<Params> params(function->kernel->params_bytes / sizeof(Params) + 1);
  std::memcpy(params.data(), parameters, function->kernel->params_bytes);
  return [held = function->shared_from_this(), config, params] {
    if (held->kernel == nullptr) {
      return refuse(CUDA_ERROR_INVALID_HANDLE, "a graph outlived the module of one of its kernels");
    }
    return run(*held, config, params.data());
  };
}

}  // namespace emulator

using namespace emulator;

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (!has_context()) return CUDA_ERROR_INVALID_CONTEXT;
  Elf64_Ehdr header;
  std::memcpy(&header, image, sizeof header);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_machine != EM_X86_64) {
    return refuse(CUDA_ERROR_INVALID_IMAGE, "this code was not compiled for the emulator");
  }
  const auto lock = lock_driver();
  auto function = std::make_shared<CUfunc_st>();
  function->image.assign(static_cast<const char*>(image),
                         header.e_shoff + std::size_t{header.e_shnum} * header.e_shentsize);
  const TemporaryFile file(function->image);
  void* library = dlopen(file.path(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return refuse(CUDA_ERROR_INVALID_IMAGE, dlerror());
  function->kernel = static_cast<const KernelImage*>(dlsym(library, "emulator_kernel"));
  trace("load", function->kernel->name);
  *module = new CUmod_st{library, std::move(function)};
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule hmod) {
  const auto lock = lock_driver();
  const std::unique_ptr<CUmod_st> module(hmod);
  module->function->kernel = nullptr;
  return dlclose(module->library) == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuModuleGetFunction(CUfunction* hfunc, CUmodule hmod, const char* name) {
  *hfunc = hmod->function.get();
  return std::strcmp((*hfunc)->kernel->name, name) == 0 ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value) {
  if (attrib != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_SUCCESS;
  if (value > kSharedBytes) return refuse(CUDA_ERROR_INVALID_VALUE, "too much shared memory");
  const auto lock = lock_driver();
  hfunc->shared_limit = value;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction f, void** kernelParams,
                          void** /*extra*/) {
  auto launch = prepare_launch(*config, f, kernelParams[0]);
  return launch ? enqueue(config->hStream, std::move(launch)) : CUDA_ERROR_INVALID_VALUE;
}
