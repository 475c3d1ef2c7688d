#include "gpu/compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "core/error.h"
#include "core/hash.h"
#include "core/log.h"
#include "core/scope_exit.h"
#include "gpu/compile_workers.h"
#include "gpu/sources.h"

namespace foveal::cuda {
namespace {

struct Nvrtc {
  Library library;
  FOVEAL_IMPORT(nvrtcVersion);
  FOVEAL_IMPORT(nvrtcGetNumSupportedArchs);
  FOVEAL_IMPORT(nvrtcGetSupportedArchs);
  FOVEAL_IMPORT(nvrtcGetErrorString);
  FOVEAL_IMPORT(nvrtcCreateProgram);
  FOVEAL_IMPORT(nvrtcDestroyProgram);
  FOVEAL_IMPORT(nvrtcCompileProgram);
  FOVEAL_IMPORT(nvrtcGetProgramLogSize);
  FOVEAL_IMPORT(nvrtcGetProgramLog);
  FOVEAL_IMPORT(nvrtcGetCUBINSize);
  FOVEAL_IMPORT(nvrtcGetCUBIN);

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail<DeviceError>("NVRTC failed: {}", nvrtcGetErrorString(result));
  }
};

Nvrtc load() {
  try {
    Nvrtc api{Library::open("libnvrtc.so.13", {"nvidia/cu13/lib"})};
    // NVRTC opens this by its bare name, which fails in a wheel unless it is already loaded.
    int major = 0;
    int minor = 0;
    api.check(api.nvrtcVersion(&major, &minor));
    const auto builtins =
        api.library.path().parent_path() / fmt::format("libnvrtc-builtins.so.{}.{}", major, minor);
    if (std::error_code ignored; std::filesystem::exists(builtins, ignored))
      Library::open(builtins);
    return api;
  } catch (const DeviceError& error) {
    fail<DeviceError>(
        "NVRTC 13 is missing ({}); get it with `pip install 'nvidia-cuda-nvrtc>=13,<14'` or the "
        "CUDA toolkit",
        error.what());
  }
}

const Nvrtc& nvrtc() {
  static const Nvrtc api = load();
  return api;
}

void collect_includes(std::string_view text, std::vector<const SourceFile*>& files) {
  constexpr std::string_view kDirective = "#include \"";
  for (std::size_t at = text.find(kDirective); at != std::string_view::npos;
       at = text.find(kDirective, at)) {
    at += kDirective.size();
    const std::string_view path = text.substr(at, text.find('"', at) - at);
    const auto all = source_files();
    const auto file = std::ranges::find(all, path, &SourceFile::path);
    if (file == all.end() || std::ranges::count(files, &*file) > 0) continue;
    files.push_back(&*file);
    collect_includes(file->text, files);
  }
}

std::vector<const SourceFile*> includes_of(std::string_view source) {
  std::vector<const SourceFile*> files;
  collect_includes(source, files);
  return files;
}

}  // namespace

std::string Compilation::hash() const {
  std::string text = fmt::format("{} {} {}", sm, exact_math, source);
  for (const SourceFile* file : includes_of(source)) text += file->text;
  return content_hash(text);
}

int architecture_for(int sm) {
  int count = 0;
  nvrtc().check(nvrtc().nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  nvrtc().check(nvrtc().nvrtcGetSupportedArchs(known.data()));
  std::erase_if(known, [sm](int other) { return other / 10 != sm / 10 || other > sm; });
  if (known.empty()) {
    fail<DeviceError>(
        "NVRTC {} cannot compile for compute capability {}.{}; get a newer one with `pip install "
        "--upgrade nvidia-cuda-nvrtc`",
        nvrtc_version(), sm / 10, sm % 10);
  }
  return std::ranges::max(known);
}

namespace {

std::string compile_here(const Compilation& compilation) {
  const Nvrtc& api = nvrtc();
  std::vector<const char*> paths;
  std::vector<const char*> texts;
  for (const SourceFile* file : includes_of(compilation.source)) {
    paths.push_back(file->path.data());
    texts.push_back(file->text.data());
  }
  nvrtcProgram program = nullptr;
  api.check(api.nvrtcCreateProgram(&program, compilation.source.c_str(),
                                   (compilation.entry + ".cu").c_str(),
                                   static_cast<int>(paths.size()), texts.data(), paths.data()));
  const ScopeExit destroy([&] { api.nvrtcDestroyProgram(&program); });

  // Hopper's warpgroup instructions exist only in the "a" target.
  const std::string architecture =
      fmt::format("--gpu-architecture=sm_{}{}", architecture_for(compilation.sm),
                  compilation.sm == 90 ? "a" : "");
  // --minimal leaves out textures and the device runtime, and a third of the compile time.
  std::vector<const char*> options{
      architecture.c_str(), "--std=c++20", "--minimal", "--device-as-default-execution-space",
      "--diag-suppress=128,177"};  // Code and constants that other constants leave unused.
  if (compilation.exact_math) options.push_back("--fmad=false");
  const nvrtcResult result =
      api.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());

  std::size_t size = 0;
  api.check(api.nvrtcGetProgramLogSize(program, &size));
  std::string messages(size, '\0');
  api.check(api.nvrtcGetProgramLog(program, messages.data()));
  std::erase(messages, '\0');
  if (result != NVRTC_SUCCESS) {
    log(LogLevel::debug, "{}", compilation.source);
    fail<DeviceError>("NVRTC cannot compile {}: {}: {}", compilation.entry,
                      api.nvrtcGetErrorString(result), messages);
  }
  if (!messages.empty()) log(LogLevel::debug, "{}: {}", compilation.entry, messages);

  api.check(api.nvrtcGetCUBINSize(program, &size));
  std::string cubin(size, '\0');
  api.check(api.nvrtcGetCUBIN(program, cubin.data()));
  return cubin;
}

}  // namespace

std::string compile(const Compilation& compilation) {
  // So many threads hardly wait for each other's parsing.
  constexpr int kMostHere = 3;
  static std::atomic<int> here = 0;
  static std::atomic<int> anywhere = 0;
  ++anywhere;
  const ScopeExit leave([] {
    if (--anywhere == 0) stop_idle_workers();
  });
  if (here >= kMostHere) {
    if (std::optional<std::string> cubin = compile_in_worker(compilation)) return std::move(*cubin);
  }
  ++here;
  const ScopeExit done([] { --here; });
  return compile_here(compilation);
}

const Library& nvrtc_library() { return nvrtc().library; }

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  nvrtc().check(nvrtc().nvrtcVersion(&major, &minor));
  return fmt::format("{}.{}", major, minor);
}

}  // namespace foveal::cuda
