#include "core/library.h"

#include <dlfcn.h>
#include <link.h>

#include <sstream>

#include "core/environment.h"
#include "core/file.h"
#include "core/log.h"

namespace foveal {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> path_list(const char* variable) {
  std::vector<fs::path> paths;
  std::istringstream list(environment(variable).value_or(""));
  for (std::string entry; std::getline(list, entry, ':');) {
    if (!entry.empty()) paths.emplace_back(entry);
  }
  return paths;
}

void add_site_packages(const fs::path& prefix, std::vector<fs::path>& folders) {
  for (const fs::path& path : list_folder(prefix / "lib")) {
    if (path.filename().string().starts_with("python3")) folders.push_back(path / "site-packages");
  }
}

/// The environment that foveal is installed in, the one that `make` creates beside the build, and
/// the active one.
std::vector<fs::path> python_environments() {
  std::vector<fs::path> folders;
  for (fs::path folder = own_folder(); folder.has_relative_path(); folder = folder.parent_path()) {
    if (folder.filename() == "site-packages" || folder.filename() == "dist-packages") {
      folders.push_back(folder);
    }
  }
  add_site_packages(own_folder().parent_path().parent_path() / "venv", folders);
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const auto prefix = environment(variable)) add_site_packages(*prefix, folders);
  }
  return folders;
}

}  // namespace

const fs::path& own_folder() {
  static const fs::path folder = [] {
    Dl_info info{};
    if (dladdr(reinterpret_cast<void*>(&path_list), &info) == 0) return fs::path();
    std::error_code ignored;
    return fs::weakly_canonical(info.dli_fname, ignored).parent_path();
  }();
  return folder;
}

std::vector<fs::path> library_folders(const std::vector<std::string>& wheel_folders) {
  std::vector<fs::path> folders = path_list("FOVEAL_LIBRARY_PATH");
  for (const fs::path& packages : python_environments()) {
    for (const std::string& wheel : wheel_folders) folders.push_back(packages / wheel);
  }
  folders.push_back(own_folder());
  folders.push_back(own_folder() / "foveal");  // Where an installation keeps its libraries.
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const auto toolkit = environment(variable)) folders.push_back(fs::path(*toolkit) / "lib64");
  }
  folders.emplace_back("/usr/local/cuda/lib64");
  std::erase_if(folders, [](const fs::path& folder) {
    std::error_code ignored;
    return !fs::is_directory(folder, ignored);
  });
  return folders;
}

Library Library::open(const std::string& name, const std::vector<std::string>& wheel_folders) {
  constexpr int kFlags = RTLD_LAZY | RTLD_LOCAL;
  std::string reason;
  const auto load = [&reason](const fs::path& path) {
    void* handle = dlopen(path.c_str(), kFlags);
    if (handle == nullptr && reason.empty()) reason = dlerror();
    return handle;
  };
  const auto load_from = [&](const std::vector<fs::path>& folders) -> void* {
    for (const fs::path& folder : folders) {
      if (!is_file(folder / name)) continue;
      if (void* handle = load(folder / name)) return handle;
    }
    return nullptr;
  };

  void* handle = nullptr;
  if (name.find('/') == std::string::npos) {
    handle = load_from(path_list("FOVEAL_LIBRARY_PATH"));
    // Two versions of cuDNN in one process mix their parts, so PyTorch's is reused.
    if (handle == nullptr) handle = dlopen(name.c_str(), kFlags | RTLD_NOLOAD);
    if (handle == nullptr) handle = load_from(library_folders(wheel_folders));
  }
  if (handle == nullptr) handle = load(name);
  if (handle == nullptr) fail<DeviceError>("{}", reason);
  return Library(handle);
}

Library Library::open_first(const std::vector<std::string>& names) {
  for (std::size_t i = 0; i + 1 < names.size(); ++i) {
    try {
      return open(names[i]);
    } catch (const DeviceError& error) {
      log(LogLevel::debug, "skipping a library: {}", error.what());
    }
  }
  return open(names.back());
}

Library::Library(void* handle) : handle_(handle) {
  link_map* map = nullptr;
  if (dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0) path_ = map->l_name;
}

void* Library::require(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail<DeviceError>("{} is too old: it has no {}", path_.string(), symbol);
  return address;
}

}  // namespace foveal
