// A stream: a source, the pipeline and, if results are to be written, a writer.

#include <atomic>
#include <functional>
#include <type_traits>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/scope_exit.h"
#include "formats/model_file.h"
#include "foveal/unstable/streams.h"
#include "gpu/gpu.h"
#include "pipeline/pipeline.h"
#include "pipeline/sources/file_source.h"
#include "pipeline/writer.h"

namespace foveal::pipeline {
namespace {

using namespace std::chrono_literals;

class StreamJob final : public detail::Job {
 public:
  StreamJob(Task task, std::vector<std::string> inputs, StreamOptions options)
      : inputs_(std::move(inputs)), has_output_(!options.output.empty()) {
    unstable::check_options(options);
    Selector select;
    if (has_output_ || options.print) {
      Writer* writer = &writer_.emplace(task, inputs_, options);
      select = std::bind_front(&Writer::select, writer);
      if (writer->renders_slowly()) task.finish = std::bind_front(&Writer::render, writer);
      options.keep_images = options.keep_images || options.draw;
      writing_ = true;
    }
    pipeline_.emplace(std::move(task), file_source(inputs_, std::move(select), options.stride),
                      options);
  }

  ~StreamJob() override {
    try {
      close();
    } catch (const std::exception& error) {
      log(LogLevel::warning, "{}", error.what());
    }
  }

  bool pull(Frame& frame, Result& result) override {
    ready(0ms);
    return guarded([&] {
      std::optional<Item> item = pipeline_->next();
      if (!item) {
        if (writing_ && !cancelled_) commit();
        return false;
      }
      if (writing_) {
        const auto timed = pipeline_->statistics().measure(Stage::writing, 1);
        writer_->write(*item);
      }
      std::size_t& successes = item->frame ? counts_.frames : counts_.images;
      ++(item->error.empty() ? successes : counts_.failed);
      result = std::move(item->result);
      frame = std::move(static_cast<Frame&>(*item));
      return true;
    });
  }

  bool ready(std::chrono::milliseconds patience) override {
    if (pipeline_->ready(0ms)) return true;
    if (writing_) guarded([&] { writer_->flush(); });
    return pipeline_->ready(patience);
  }

  void cancel() override {
    cancelled_ = true;
    pipeline_->stop();
  }

  void close() override {
    cancel();
    if (!std::exchange(writing_, false)) return;
    const ScopeExit release([&] { writer_->release(); });
    writer_->stop();
    log(LogLevel::warning, "stopped after {} results{}",
        counts_.images + counts_.frames + counts_.failed,
        has_output_ ? "; resume it (--resume) to carry on" : "");
  }

  StreamSummary summary() const override {
    StreamSummary summary = counts_;
    summary.skipped = pipeline_->statistics().skipped + (writer_ ? writer_->own_results() : 0);
    summary.resumed = writer_ ? writer_->resumed() : 0;
    return summary;
  }

  detail::JobReport report() const override {
    const Statistics& statistics = pipeline_->statistics();
    detail::JobReport report{.decoded_on_gpu = statistics.decoded_on_gpu};
    for (std::size_t i = 0; i < kStageNames.size(); ++i) {
      report.stages.push_back({kStageNames[i], statistics.seconds[i]});
    }
    if (const results::VectorFile* vectors = writer_ ? writer_->vectors() : nullptr) {
      report.vectors = vectors->rows();
      report.bad_boxes = vectors->bad_boxes();
    }
    return report;
  }

 private:
  /// If `step` fails, the run ends. What was done before that is kept, for a resumed run.
  template <class Step>
  std::invoke_result_t<Step> guarded(const Step& step) {
    try {
      return step();
    } catch (...) {
      cancel();
      if (!std::exchange(writing_, false)) throw;
      const ScopeExit release([&] { writer_->release(); });
      writer_->flush();
      throw;
    }
  }

  void commit() {
    writing_ = false;
    const ScopeExit release([&] { writer_->release(); });
    if (const std::optional<std::size_t> failed_earlier = writer_->commit()) {
      counts_.failed_earlier = *failed_earlier;
    } else if (counts_.failed > 0) {
      fail("no input could be read{}", has_output_ ? ", so nothing was written" : "");
    } else {
      fail("no image or video in {} ({} other files skipped{})", fmt::join(inputs_, ", "),
           summary().skipped,
           writer_->own_results() > 0 ? ", with the results of earlier runs" : "");
    }
  }

  std::vector<std::string> inputs_;
  bool has_output_;
  StreamSummary counts_;
  std::optional<Writer> writer_;
  /// Whether there is a writer that has yet to commit or stop.
  bool writing_ = false;
  std::atomic<bool> cancelled_ = false;
  /// Its threads call the writer, so it comes last.
  std::optional<Pipeline> pipeline_;
};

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

std::shared_ptr<detail::Job> start(Task task, std::vector<std::string> inputs,
                                   const StreamOptions& options) {
  return std::make_shared<StreamJob>(std::move(task), std::move(inputs), options);
}

}  // namespace foveal::pipeline

namespace foveal::unstable {

void choose_batch(const std::string& model, const std::vector<std::string>& inputs,
                  Options& options) {
  // Below this, a batch of 1 is done before a batch of 32 would be tuned.
  constexpr std::size_t kBigJob = 1000;
  constexpr std::int64_t kBigJobBatch = 32;
  if (options.max_batch || !options.shapes.empty() || is_engine_file(model)) return;
  const bool big =
      pipeline::may_run_on_gpu(options.device) && count_inputs(inputs, kBigJob) >= kBigJob;
  options.max_batch = big ? kBigJobBatch : 1;
}

}  // namespace foveal::unstable
