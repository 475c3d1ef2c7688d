#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string_view>
#include <utility>

namespace foveal {

#pragma GCC visibility push(default)

enum class LogLevel : std::uint8_t { debug, info, warning, off };

/// The least level that reaches stderr: $FOVEAL_LOG, else warning. The command line sets info.
LogLevel log_level();
void set_log_level(LogLevel level);
void write_log(LogLevel level, std::string_view message);
/// Has write_log() call `hook` first, as the command does to erase its progress bar.
void before_each_log(void (*hook)());

#pragma GCC visibility pop

template <class... Args>
void log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  if (level >= log_level()) write_log(level, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace foveal
