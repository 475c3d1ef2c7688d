#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>
#include <string_view>
#include <utility>

#include "foveal/error.h"

namespace foveal {

#pragma GCC visibility push(default)

/// Inside a catch block: throws the same kind of Error again as "<context>: <message>".
[[noreturn]] void rethrow_with_context(std::string_view context);

/// Throws IoError as "<path>: cannot <action>: <the system's reason for errno>".
[[noreturn]] void fail_io(const std::filesystem::path& path, std::string_view action);

#pragma GCC visibility pop

template <class E = InvalidInput, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw E(fmt::format(format, std::forward<Args>(args)...));
}

/// Calls `body`, and puts `context` (a file or node name) in front of any Error that it throws.
template <class Body>
decltype(auto) with_context(std::string_view context, Body&& body) {
  try {
    return std::forward<Body>(body)();
  } catch (const Error&) {
    rethrow_with_context(context);
  }
}

}  // namespace foveal
