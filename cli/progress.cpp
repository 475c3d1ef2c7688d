#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <indicators/progress_bar.hpp>
#include <iostream>
#include <mutex>

#include "command.h"
#include "foveal/unstable/log.h"

namespace foveal::cli {
namespace {

using Clock = std::chrono::steady_clock;
constexpr auto kRedraw = std::chrono::milliseconds(100);
constexpr const char* kEraseLine = "\r\033[K";

std::mutex mutex;
Clock::time_point drawn;
bool visible = false;

}  // namespace

void clear_progress() {
  const std::scoped_lock lock(mutex);
  if (visible) std::cerr << kEraseLine;
  visible = false;
}

void show_progress(std::string_view stage, std::size_t done, std::size_t total) {
  static const bool terminal = ::isatty(STDERR_FILENO) != 0;
  if (!terminal || log_level() > LogLevel::info) return;
  if (total > 0 && done >= total) {
    clear_progress();
    return;
  }

  const std::scoped_lock lock(mutex);
  if (Clock::now() - drawn < kRedraw) return;
  drawn = Clock::now();
  visible = true;
  std::cerr << kEraseLine;
  if (total == 0) {
    std::cerr << stage << ' ' << done << '\r';
    return;
  }
  namespace option = indicators::option;
  indicators::ProgressBar bar(option::Stream{std::cerr}, option::BarWidth{30},
                              option::MaxProgress{total},
                              option::PrefixText{fmt::format("{} ", stage)},
                              option::PostfixText{fmt::format("{}/{}", done, total)});
  bar.set_progress(done);
}

}  // namespace foveal::cli
