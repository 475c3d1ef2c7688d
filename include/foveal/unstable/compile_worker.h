#pragma once

#include <string>
#include <string_view>

#pragma GCC visibility push(default)

namespace foveal {

/// The library starts `foveal compile-worker NVRTC` to compile kernels on many cores.
constexpr std::string_view kCompileWorkerCommand = "compile-worker";

/// Answers the library's requests on the standard input, a socket, until it closes.
void serve_compilations(const std::string& nvrtc_path);

}  // namespace foveal

#pragma GCC visibility pop
