#include "job_meter.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "command.h"
#include "core/log.h"
#include "media/video.h"

namespace foveal::cli {
namespace {

constexpr std::array<const char*, pipeline::kStages> kStageNames = {
    "reading",
    "decoding",
    "nvJPEG decoding",
    "video decoding",
    "the first inference, with any build",
    "inference",
    "drawing"};
/// Fewer results than this may all come in one batch, which gives no rate.
constexpr std::size_t kSteadyResults = 100;

double seconds(JobMeter::Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string rate_text(double rate) { return fmt::format("{:.{}f}", rate, rate < 100 ? 1 : 0); }

}  // namespace

JobMeter::JobMeter(const std::vector<std::string>& inputs)
    : on_terminal_(::isatty(STDERR_FILENO) != 0 && log_level() <= LogLevel::info) {
  if (!on_terminal_ || std::ranges::count(inputs, pipeline::kStandardInput) > 0) return;
  counter_ = std::jthread([this, inputs](const std::stop_token& stop) {
    try {
      total_ = pipeline::count_inputs(inputs, std::numeric_limits<std::size_t>::max(), stop);
    } catch (const std::exception& error) {
      log(LogLevel::debug, "cannot count the inputs: {}", error.what());
    }
  });
}

void JobMeter::count(const pipeline::Item& item, Clock::duration writing, std::size_t resumed) {
  if (results() == 0) first_ = Clock::now();
  writing_ += writing;
  if (!item.error.empty()) {
    ++failed_;
  } else {
    ++(item.frame ? frames_ : images_);
  }
  if (item.frame == 0) ++videos_;
  if (on_terminal_) show(item, resumed);
}

double JobMeter::rate() const {
  return static_cast<double>(results() - 1) / std::max(1e-6, seconds(Clock::now() - first_));
}

void JobMeter::show(const pipeline::Item& item, std::size_t resumed) {
  if (results() < 2 || Clock::now() - shown_ < std::chrono::milliseconds(110)) return;
  std::size_t done = resumed + images_ + failed_ + videos_;
  std::size_t total = total_;
  if (item.frame) {
    if (video_ != item.source && item.source != pipeline::kStandardInput) {
      video_ = item.source;
      video_length_ = media::estimate_frames(item.source);
    }
    done = *item.frame + 1;
    total = video_ == item.source ? video_length_ : 0;
  }
  if (total < done) total = 0;
  std::string text = fmt::format("{} {}/s", rate_text(rate()), item.frame ? "frames" : "images");
  if (total > 0) {
    const auto left = std::llround(static_cast<double>(total - done) / rate());
    text += fmt::format(", {}:{:02}:{:02} left", left / 3600, left / 60 % 60, left % 60);
  }
  show_progress(text, done, total);
  shown_ = Clock::now();
}

std::string JobMeter::summary(const pipeline::Statistics& statistics, std::size_t resumed) const {
  std::vector<std::string> parts;
  if (images_ > 0 || frames_ == 0) parts.push_back(counted(images_, "image"));
  if (statistics.decoded_on_gpu > 0) {
    parts.push_back(fmt::format("{} decoded by nvJPEG", statistics.decoded_on_gpu));
  }
  if (frames_ > 0) parts.push_back(counted(frames_, "frame"));
  if (failed_ > 0) parts.push_back(fmt::format("{} failed", failed_));
  if (resumed > 0) parts.push_back(fmt::format("{} done before", resumed));
  if (statistics.skipped > 0)
    parts.push_back(counted(statistics.skipped, "other file") + " skipped");
  std::string text =
      fmt::format("{} in {:.2f} s", fmt::join(parts, ", "), seconds(Clock::now() - start_));
  if (results() >= kSteadyResults) {
    text += fmt::format(" ({} a second after the first)", rate_text(rate()));
  }

  const auto* const slowest = std::ranges::max_element(statistics.seconds);
  if (images_ + frames_ == 0) return text;
  for (std::size_t i = 0; i < pipeline::kStages; ++i) {
    log(LogLevel::debug, "{}: {:.3f} s a thread", kStageNames[i], statistics.seconds[i]);
  }
  log(LogLevel::debug, "writing: {:.3f} s", seconds(writing_));
  return fmt::format(
      "{}; slowest stage: {}", text,
      seconds(writing_) > *slowest ? "writing" : kStageNames[slowest - statistics.seconds.data()]);
}

}  // namespace foveal::cli
