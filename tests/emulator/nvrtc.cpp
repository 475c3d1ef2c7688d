// NVRTC's interface on top of the host compiler. The "cubin" is a shared object.
#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <nvrtc.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <sstream>
#include <string>
#include <vector>

struct _nvrtcProgram {  // NOLINT(bugprone-reserved-identifier): nvrtc.h names it.
  std::string name;
  std::string source;
  std::map<std::string, std::string> headers;
  std::string log;
  std::string cubin;
};

namespace {

namespace fs = std::filesystem;
using Program = _nvrtcProgram;

/// As in NVRTC 13.0.
constexpr std::array kArchitectures{75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};

constexpr const char* kFlags =
    "-std=c++20 -Og -gdwarf-4 -g1 -w -pipe -shared -fPIC -nostdlib -mf16c -msse4.1 "
    "-fvisibility=hidden "
    "-fno-exceptions -fno-rtti -fno-asynchronous-unwind-tables -fno-strict-aliasing -fwrapv "
    "-fno-threadsafe-statics -fno-math-errno -ffp-contract=off -fsanitize=alignment,bounds "
    "-fsanitize-undefined-trap-on-error -fno-use-linker-plugin -xc++";

constexpr const char* kExport = R"(
#line 1 "emulator_kernel"
extern "C" __attribute__((visibility("hidden"))) unsigned char __bss_start[], _end[];
extern "C" __attribute__((visibility("default"))) const emulator::KernelImage emulator_kernel{{
    "{0}", [](emulator::Machine* machine, const void* params) {{
      emulator::machine = machine;
      {0}(*static_cast<const Params*>(params));
    }}, sizeof(Params), __bss_start, _end}};
)";

std::string read_file(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(text).str();
}

const std::map<std::string, std::string>& host_headers() {
  static const auto headers = [] {
    const fs::path root = EMULATOR_SOURCES;
    std::map<std::string, std::string> files;
    for (const char* name : {"device/machine.h", "device/language.cuh", "device/math.cuh"}) {
      files[name] = read_file(root / name);
    }
    files["gpu/intrinsics.cuh"] = read_file(root / "device/intrinsics.cuh");
    return files;
  }();
  return headers;
}

/// Pastes headers in, so that the text's hash covers those that are used and no others.
struct Flattener {
  const Program& program;
  std::set<std::string> seen;
  std::string text;

  const std::string* find(const std::string& name) const {
    for (const auto* headers : {&host_headers(), &program.headers}) {
      if (const auto found = headers->find(name); found != headers->end()) return &found->second;
    }
    return nullptr;
  }

  void add(const std::string& name, const std::string& source) {
    constexpr std::string_view kInclude = "#include \"";
    text += fmt::format("#line 1 \"{}\"\n", name);
    std::istringstream lines(source);
    int number = 1;
    for (std::string line; std::getline(lines, line); ++number) {
      std::string included;
      if (line.starts_with(kInclude)) {
        included = line.substr(kInclude.size(), line.find('"', kInclude.size()) - kInclude.size());
      }
      if (const std::string* header = find(included)) {
        if (seen.insert(included).second) add(included, *header);
        text += fmt::format("#line {} \"{}\"\n", number + 1, name);
      } else {
        text += line + '\n';
      }
    }
  }
};

fs::path cache_entry(const std::string& text) {
  const char* chosen = std::getenv("FOVEAL_EMULATOR_CACHE");
  const fs::path folder =
      chosen != nullptr ? fs::path(chosen)
                        : fs::temp_directory_path() / fmt::format("foveal-emulator-{}", getuid());
  fs::create_directories(folder);
  const std::string key = kFlags + text;
  const XXH128_hash_t hash = XXH3_128bits(key.data(), key.size());
  return folder / fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

bool succeeds(std::vector<std::string> command, const std::string& log) {
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  const int error = posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), command[0]);
  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status == 0;
}

void compile_for_host(const std::string& text, const fs::path& entry) {
  const std::string stem = fmt::format("{}.{}", entry.string(), gettid());
  std::ofstream(stem + ".cpp") << text;
  std::vector<std::string> command{HOST_COMPILER};
  std::istringstream flags(kFlags);
  for (std::string flag; flags >> flag;) command.push_back(flag);
  command.insert(command.end(), {stem + ".cpp", "-o", stem});
  const bool compiled = succeeds(command, stem + ".log");
  const std::string log = read_file(stem + ".log");
  fs::remove(stem + ".cpp");
  fs::remove(stem + ".log");
  if (!compiled) throw std::runtime_error("the emulator's host compiler says:\n" + log);
  fs::rename(stem, entry);
}

void* real_symbol(const char* name) {
  const char* toolkit = std::getenv("CUDA_HOME");
  const fs::path path =
      fs::path(toolkit != nullptr ? toolkit : "/usr/local/cuda") / "lib64/libnvrtc.so.13";
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* symbol = library != nullptr ? dlsym(library, name) : nullptr;
  if (symbol == nullptr) throw std::runtime_error(dlerror());
  return symbol;
}

#define REAL(name) reinterpret_cast<decltype(&(name))>(real_symbol(#name))

void check_with_nvrtc(const Program& program, std::vector<const char*> options) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const auto& [name, text] : program.headers) {
    names.push_back(name.c_str());
    texts.push_back(text.c_str());
  }
  std::erase_if(options, [](std::string_view option) { return option.find("-arch") < 8; });
  options.push_back("--gpu-architecture=sm_90a");

  nvrtcProgram real = nullptr;
  nvrtcResult result =
      REAL(nvrtcCreateProgram)(&real, program.source.c_str(), program.name.c_str(),
                               static_cast<int>(names.size()), texts.data(), names.data());
  if (result != NVRTC_SUCCESS) throw std::runtime_error("NVRTC refuses the program");
  result = REAL(nvrtcCompileProgram)(real, static_cast<int>(options.size()), options.data());
  std::size_t size = 0;
  std::string log;
  if (REAL(nvrtcGetProgramLogSize)(real, &size) == NVRTC_SUCCESS) {
    log.resize(size);
    REAL(nvrtcGetProgramLog)(real, log.data());
  }
  REAL(nvrtcDestroyProgram)(&real);
  if (result != NVRTC_SUCCESS) throw std::runtime_error("the real NVRTC says:\n" + log);
}

void compile(Program& program, const std::vector<const char*>& options) {
  Flattener flat{program};
  flat.add("emulator", "#include \"device/language.cuh\"\n#include \"device/math.cuh\"\n");
  flat.add(program.name, program.source);
  flat.text += fmt::format(kExport, fs::path(program.name).stem().string());

  const fs::path entry = cache_entry(flat.text);
  const fs::path checked = entry.string() + ".checked";
  const char* check = std::getenv("FOVEAL_EMULATOR_CHECK");
  if (check != nullptr && std::string_view(check) == "1" && !fs::exists(checked)) {
    check_with_nvrtc(program, options);
    std::ofstream(checked).flush();
  }
  if (!fs::exists(entry)) compile_for_host(flat.text, entry);
  program.cubin = read_file(entry);
}

}  // namespace

nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = 13;
  *minor = 0;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int* numArchs) {
  *numArchs = kArchitectures.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* supportedArchs) {
  std::ranges::copy(kArchitectures, supportedArchs);
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult result) {
  return result == NVRTC_SUCCESS ? "NVRTC_SUCCESS" : "NVRTC_ERROR_COMPILATION";
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* prog, const char* src, const char* name,
                               int numHeaders, const char* const* headers,
                               const char* const* includeNames) {
  *prog = new Program{name, src};
  for (int i = 0; i < numHeaders; ++i) (*prog)->headers[includeNames[i]] = headers[i];
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* prog) {
  delete *prog;
  *prog = nullptr;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char* const* options) {
  try {
    compile(*prog, {options, options + numOptions});
    return NVRTC_SUCCESS;
  } catch (const std::exception& error) {
    prog->log = error.what();
    return NVRTC_ERROR_COMPILATION;
  }
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t* logSizeRet) {
  *logSizeRet = prog->log.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char* log) {
  std::copy_n(prog->log.c_str(), prog->log.size() + 1, log);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t* cubinSizeRet) {
  *cubinSizeRet = prog->cubin.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char* cubin) {
  std::ranges::copy(prog->cubin, cubin);
  return NVRTC_SUCCESS;
}
