#include "backends/cpu/runtime.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>

#include "backends/cpu/cpu_backend.h"
#include "core/error.h"
#include "core/file.h"
#include "core/library.h"
#include "core/scope_exit.h"
#include "core/text.h"
#include "graph/onnx_io.h"

namespace foveal::cpu {
namespace {

namespace fs = std::filesystem;

constexpr int kApiVersion = 20;
constexpr std::string_view kLibraryName = "libonnxruntime.so.1";

/// The files named libonnxruntime.so.1.<minor>.<patch> that are new enough, by falling <minor>.
std::multimap<int, fs::path, std::greater<>> versioned_libraries() {
  const std::string prefix = fmt::format("{}.", kLibraryName);
  std::multimap<int, fs::path, std::greater<>> found;
  for (const fs::path& folder : library_folders({"onnxruntime/capi"})) {
    for (const fs::path& path : list_folder(folder)) {
      const std::string name = path.filename();
      if (!name.starts_with(prefix)) continue;
      const int minor = leading_number<int>(name.substr(prefix.size())).value_or(0);
      if (minor >= kApiVersion) found.emplace(minor, path);
    }
  }
  return found;
}

Library open_library() {
  std::vector<std::string> names;
  for (const auto& [minor, path] : versioned_libraries()) names.push_back(path);
  names.emplace_back(kLibraryName);
  try {
    return Library::open_first(names);
  } catch (const DeviceError& error) {
    fail<DeviceError>("cannot load ONNX Runtime ({}); `pip install onnxruntime` brings it",
                      error.what());
  }
}

struct Runtime {
  std::string version;
  std::string path;
  const OrtApi* api = nullptr;
  // These are never released, since a session may outlive static destruction.
  OrtEnv* environment = nullptr;
  OrtMemoryInfo* host_memory = nullptr;

  Runtime() {
    // Newer versions start their telemetry before the API can switch it off.
    setenv("ORT_DISABLE_TELEMETRY", "1", 0);
    const Library library = open_library();
    const OrtApiBase* base = library.get<decltype(OrtGetApiBase)>("OrtGetApiBase")();
    version = base->GetVersionString();
    path = library.path();
    api = base->GetApi(kApiVersion);
    if (api == nullptr) {
      fail<DeviceError>("{} is ONNX Runtime {}; foveal needs 1.{} or later", path, version,
                        kApiVersion);
    }
    check(api->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "foveal", &environment));
    check(api->DisableTelemetryEvents(environment));
    check(api->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &host_memory));
  }

  void check(OrtStatus* status) const;
};

const Runtime& runtime() {
  static const Runtime instance;
  return instance;
}

/// What follows the last `marker`, or all of `text` if there is none.
std::string_view after(std::string_view text, std::string_view marker) {
  const std::size_t at = text.rfind(marker);
  return at == std::string_view::npos ? text : text.substr(at + marker.size());
}

std::string_view before(std::string_view text, std::string_view marker) {
  return text.substr(0, text.find(marker));
}

/// One line, without ONNX Runtime's source locations and with the node named as foveal names it.
std::string tidy(std::string_view message) {
  std::string_view cause = after(message, "Status Message: ");
  if (const std::string_view rest = after(cause, " was false. "); rest.size() > 1) cause = rest;
  if (const std::string_view word = before(cause, " ");
      word.find(".cc:") != std::string_view::npos || word.find(".h:") != std::string_view::npos) {
    // The location is followed by the function's name, or by its whole signature.
    cause.remove_prefix(std::min(cause.size(), word.size() + 1));
    const bool has_signature = before(cause, ") ").find("::") != std::string_view::npos;
    const std::size_t end = has_signature ? cause.find(") ") : cause.find(' ');
    if (end != std::string_view::npos) cause.remove_prefix(end + (has_signature ? 2 : 1));
  }
  std::string line(after(cause, "InferenceError] "));
  std::ranges::replace(line, '\n', ' ');
  line.erase(line.find_last_not_of(' ') + 1);

  const std::string_view running = after(message, "while running ");
  if (running.size() == message.size()) return line;
  return fmt::format("node \"{}\" ({}): {}", before(after(running, "Name:'"), "' Status"),
                     before(running, " node"), line);
}

void Runtime::check(OrtStatus* status) const {
  if (status == nullptr) return;
  const ScopeExit release([&] { api->ReleaseStatus(status); });
  const std::string_view message = api->GetErrorMessage(status);
  const auto says = [&](std::string_view part) {
    return message.find(part) != std::string_view::npos;
  };
  if (says("Failed to allocate") || says("bad_alloc")) {
    fail<DeviceError>("out of host memory: {}", tidy(message));
  }
  if (says("Unsupported model IR version") || says("official released onnx opset")) {
    fail<Unsupported>(
        "the model's opset is too new for ONNX Runtime {}; export it with an older one, or run "
        "`pip install --upgrade onnxruntime`",
        version);
  }
  if (api->GetErrorCode(status) == ORT_NOT_IMPLEMENTED || says("is not a registered function")) {
    fail<Unsupported>("ONNX Runtime {} cannot run it: {}", version, tidy(message));
  }
  fail("{}", tidy(message));
}

}  // namespace

std::string runtime_summary() { return runtime().version + ", " + runtime().path; }

const OrtApi& ort() { return *runtime().api; }
const OrtEnv* ort_environment() { return runtime().environment; }
const OrtMemoryInfo* host_memory() { return runtime().host_memory; }

void check(OrtStatus* status) { runtime().check(status); }

Tensor tensor_of(const OrtValue* value, std::string_view what, std::shared_ptr<const void> owner) {
  const OrtApi& api = ort();
  int is_tensor = 0;
  check(api.IsTensor(value, &is_tensor));
  if (is_tensor == 0) fail<Unsupported>("{} is not a tensor", what);

  OrtTensorTypeAndShapeInfo* info = nullptr;
  check(api.GetTensorTypeAndShape(value, &info));
  const ScopeExit release([&] { api.ReleaseTensorTypeAndShapeInfo(info); });
  ONNXTensorElementDataType type{};
  std::size_t rank = 0;
  check(api.GetTensorElementType(info, &type));
  check(api.GetDimensionsCount(info, &rank));
  Shape shape(rank);
  check(api.GetDimensions(info, shape.data(), rank));
  const std::optional<DType> dtype = dtype_from_onnx(type);
  if (!dtype) fail<Unsupported>("{} has an element type that foveal does not support", what);
  void* data = nullptr;
  check(api.GetTensorMutableData(const_cast<OrtValue*>(value), &data));
  return Tensor::wrap(data, *dtype, std::move(shape), Device::cpu(), std::move(owner));
}

}  // namespace foveal::cpu
