// NVRTC parses under a lock that the whole process shares, for some 30 ms a kernel, so threads
// alone stop helping at a few cores. The other threads of a build hand their kernels to child
// processes.
#pragma once

#include <optional>
#include <string>

#include "gpu/compiler.h"

namespace foveal::cuda {

/// The cubin from a worker, which is started if none is idle. Nothing if the `foveal` command does
/// not lie beside the library, or the worker fails: the caller then compiles it, and sees why.
std::optional<std::string> compile_in_worker(const Compilation& compilation);

void stop_idle_workers();

}  // namespace foveal::cuda
