#include "core/log.h"

#include <atomic>
#include <cstdio>
#include <string>

#include "core/environment.h"
#include "core/text.h"

namespace foveal {
namespace {

std::atomic<void (*)()> log_hook = nullptr;

std::atomic<LogLevel>& current_level() {
  static std::atomic<LogLevel> level = [] {
    const std::string name = environment("FOVEAL_LOG").value_or("");
    if (name == "debug") return LogLevel::debug;
    if (name == "info") return LogLevel::info;
    return name == "off" ? LogLevel::off : LogLevel::warning;
  }();
  return level;
}

}  // namespace

LogLevel log_level() { return current_level().load(std::memory_order_relaxed); }

void set_log_level(LogLevel level) { current_level() = level; }

void before_each_log(void (*hook)()) { log_hook = hook; }

void write_log(LogLevel level, std::string_view message) {
  if (void (*const hook)() = log_hook) hook();
  // Messages quote users' files and models. Only debug messages may have several lines.
  std::string line = level == LogLevel::warning ? "foveal: warning: " : "foveal: ";
  while (!message.empty()) {
    const std::size_t end = level == LogLevel::debug ? message.find('\n') : std::string_view::npos;
    line += printable(message.substr(0, end)) + '\n';
    message = end == std::string_view::npos ? "" : message.substr(end + 1);
  }
  // One write keeps threads' lines whole. A failed write to stderr has nowhere to be reported.
  static_cast<void>(std::fwrite(line.data(), 1, line.size(), stderr));
}

}  // namespace foveal
