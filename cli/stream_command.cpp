#include "stream_command.h"

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "core/error.h"
#include "core/file.h"
#include "core/log.h"
#include "formats/model_file.h"
#include "gpu/gpu.h"
#include "job_meter.h"
#include "job_writer.h"

namespace foveal::cli {
namespace {

using namespace std::chrono_literals;

/// Below this, a batch of 1 is done before a batch of 32 would be tuned.
constexpr std::size_t kBigJob = 1000;
constexpr std::int64_t kBigJobBatch = 32;

std::atomic<int> caught_signal = 0;

void catch_signals() {
  // The handler serves once, so a second Ctrl-C ends the process whatever it is waiting for.
  struct sigaction action{};
  action.sa_handler = [](int number) { caught_signal = number; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  if (sigaction(SIGINT, &action, nullptr) != 0 || sigaction(SIGTERM, &action, nullptr) != 0) {
    fail_io("signals", "catch");
  }
}

/// Dies of the signal, as a shell expects, and without waiting for a model that is being built.
[[noreturn]] void end_by_signal(const StreamFlags& flags, JobWriter& writer, std::size_t results) {
  writer.stop();
  clear_progress();
  log(LogLevel::warning, "stopped after {} results{}", results,
      flags.output.empty() ? "" : "; add --resume to carry on");
  static_cast<void>(std::raise(caught_signal));
  std::_Exit(128 + caught_signal);
}

bool may_run_on_gpu(Device device) {
  if (device.kind != Device::Kind::automatic) return device.is_cuda();
  try {
    cuda::Gpu::open(0);
    return true;
  } catch (const DeviceError&) {
    return false;
  }
}

}  // namespace

void StreamFlags::declare_inputs(Flags& flags) {
  flags.positional("INPUT", inputs,
                   "Images, videos, folders, patterns, .txt lists of those, or - for stdin");
  flags.custom("--decoder", "NAME", "What decodes JPEG: auto (the default), nvjpeg or cpu",
               [this](const std::string& name) {
                 if (name != "auto" && name != "nvjpeg" && name != "cpu") {
                   fail("\"{}\" is not auto, nvjpeg or cpu", name);
                 }
                 decoder = name == "cpu" ? Decoder::cpu : Decoder::automatic;
                 if (name == "nvjpeg") decoder = Decoder::nvjpeg;
               });
}

void StreamFlags::declare_outputs(Flags& flags) {
  flags.option("-o,--output", "DIR", output, "A folder for the results");
  flags.toggle("--draw", draw, "Write annotated pictures and videos to that folder");
  flags.toggle("--resume", resume, "Carry on from an earlier run into that folder");
}

void StreamFlags::check() const {
  if ((draw || resume) && output.empty()) fail("{} needs -o DIR", draw ? "--draw" : "--resume");
}

void StreamFlags::choose_batch(const std::string& model, Options& options) const {
  if (options.max_batch || !options.shapes.empty() || is_engine_file(model)) return;
  const bool big =
      may_run_on_gpu(options.device) && pipeline::count_inputs(inputs, kBigJob) >= kBigJob;
  options.max_batch = big ? kBigJobBatch : 1;
}

int run_job(const StreamFlags& flags, Job job) {
  JobWriter writer(flags, job);
  if (flags.draw) job.task.finish = [&writer](pipeline::Item& item) { writer.draw(item); };
  catch_signals();
  JobMeter meter(flags.inputs);
  pipeline::Pipeline pipeline(job.task, flags.inputs, {flags.decoder, flags.draw},
                              [&writer](const auto& input) { return writer.select(input); });
  try {
    while (true) {
      if (!pipeline.ready(0ms)) writer.flush();
      while (caught_signal == 0 && !pipeline.ready(50ms)) {
      }
      if (caught_signal != 0) end_by_signal(flags, writer, meter.results());
      const std::optional<pipeline::Item> item = pipeline.next();
      if (!item) break;
      const auto start = JobMeter::Clock::now();
      writer.write(*item);
      meter.count(*item, JobMeter::Clock::now() - start, writer.resumed());
    }
  } catch (const std::exception&) {
    // What was done before the failure is kept, for --resume.
    writer.flush();
    throw;
  }

  pipeline::Statistics statistics = pipeline.statistics();
  statistics.skipped += writer.own_results();
  if (!writer.commit()) {
    if (meter.failed() > 0) {
      fail("no input could be read{}", flags.output.empty() ? "" : ", so nothing was written");
    }
    fail("no image or video in {} ({} other files skipped{})", fmt::join(flags.inputs, ", "),
         statistics.skipped, writer.own_results() > 0 ? ", with the results of earlier runs" : "");
  }
  clear_progress();
  log(LogLevel::info, "{}", meter.summary(statistics, writer.resumed()));
  if (!flags.output.empty()) log(LogLevel::info, "results are in {}", flags.output.string());
  if (writer.earlier_failures() > 0) {
    log(LogLevel::warning, "{} failed or did not finish in the earlier run",
        writer.earlier_failures());
  }
  return meter.failed() + writer.earlier_failures() > 0 ? kSomeFailed : kAllDone;
}

}  // namespace foveal::cli
