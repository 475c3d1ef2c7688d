#pragma once

#include <string>

#include "core/library.h"

namespace foveal::cuda {

struct Compilation {
  std::string entry;
  std::string source;
  int sm = 0;
  bool exact_math = false;

  /// Changes with anything that the cubin depends on, included files too, except NVRTC's version.
  std::string hash() const;
};

/// The architecture to compile for, for a GPU of compute capability `sm`: its own or, if NVRTC is
/// older than the GPU, the nearest earlier one of its generation, whose cubins it runs. Throws
/// DeviceError if there is none.
int architecture_for(int sm);

/// A cubin from NVRTC, which needs no GPU. Many threads can call it at once without waiting for
/// each other.
std::string compile(const Compilation& compilation);

/// Loads NVRTC, or throws DeviceError saying how to get it.
const Library& nvrtc_library();
/// Such as "13.0".
std::string nvrtc_version();

}  // namespace foveal::cuda
