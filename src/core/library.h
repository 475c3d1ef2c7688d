#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace foveal {

/// A shared library loaded on demand. It stays loaded, since NVIDIA's do not survive unloading.
class Library {
 public:
  /// Loads `name` (such as "libnvrtc.so.13") from the first of: $FOVEAL_LIBRARY_PATH, a copy that
  /// the process already holds, library_folders(wheel_folders), and the system's loader. Throws
  /// DeviceError with the loader's reason. A `name` with a slash is loaded as it is.
  static Library open(const std::string& name, const std::vector<std::string>& wheel_folders = {});
  /// The first of `names` that loads. Throws the last one's DeviceError.
  static Library open_first(const std::vector<std::string>& names);

  /// Throws DeviceError if the library has no such symbol.
  template <class Function>
  Function* get(const char* symbol) const {
    return reinterpret_cast<Function*>(require(symbol));
  }

  const std::filesystem::path& path() const { return path_; }

 private:
  explicit Library(void* handle);
  void* require(const char* symbol) const;

  void* handle_;
  std::filesystem::path path_;
};

/// The existing folders that may hold an optional library, best first: $FOVEAL_LIBRARY_PATH, each
/// of `wheel_folders` (such as "nvidia/cu13/lib") in each Python environment in sight, foveal's own
/// folder, and the CUDA toolkit.
std::vector<std::filesystem::path> library_folders(const std::vector<std::string>& wheel_folders);

/// The folder of libfoveal itself.
const std::filesystem::path& own_folder();

}  // namespace foveal

#define FOVEAL_STRINGIFY_(name) #name
/// A member that points to the library function `name`, in a struct whose first member is
/// `Library library`. A header's renaming (cuMemAlloc to cuMemAlloc_v2) applies to the lookup too.
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is declared, not evaluated.
#define FOVEAL_IMPORT(name) \
  decltype(&::name) name = library.get<decltype(::name)>(FOVEAL_STRINGIFY_(name))
// NOLINTEND(bugprone-macro-parentheses)
