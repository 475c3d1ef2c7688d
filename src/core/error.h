#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string_view>
#include <utility>

#include "foveal/error.h"

namespace foveal {

template <class E = InvalidInput, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw E(fmt::format(format, std::forward<Args>(args)...));
}

/// Inside a catch block: throws the same kind of Error again as "<context>: <message>".
[[noreturn]] void rethrow_with_context(std::string_view context);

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
