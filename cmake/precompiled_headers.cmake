# Most of a small file's compile time goes on these headers. The lint preset builds without them,
# and so finds a missing include.
if(NOT CMAKE_BUILD_TYPE MATCHES "^(Release|RelWithDebInfo|Debug)$")
  return()
endif()

set(common <algorithm> <array> <chrono> <cmath> <filesystem> <functional> <map> <memory> <mutex>
  <numeric> <optional> <set> <span> <string> <unordered_map> <variant> <vector>
  <fmt/format.h> <fmt/ranges.h>)

target_precompile_headers(foveal_internal PRIVATE ${common})
target_precompile_headers(foveal_cli PRIVATE ${common})
if(TARGET foveal_python)
  target_precompile_headers(foveal_python PRIVATE <nanobind/nanobind.h> ${common})
endif()
