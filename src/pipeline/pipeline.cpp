#include "pipeline/pipeline.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <utility>

#include "core/error.h"
#include "core/file.h"
#include "core/log.h"
#include "core/parallel.h"
#include "media/nvjpeg.h"
#include "pipeline/batcher.h"
#include "pipeline/queues.h"

namespace foveal::pipeline {
namespace {

constexpr std::size_t kBytesInFlight = std::size_t{1} << 30;
constexpr std::size_t kLeastGpuBatch = 8;

std::unique_ptr<media::GpuJpegDecoder> open_nvjpeg(const Task& task, const StreamOptions& options) {
  if (options.decoder == Decoder::nvjpeg) {
    if (!task.device.is_cuda()) fail<DeviceError>("the nvjpeg decoder needs the model on a GPU");
    return std::make_unique<media::GpuJpegDecoder>(task.device.index, false);
  }
  if (options.decoder == Decoder::cpu || !task.device.is_cuda() || task.batch < kLeastGpuBatch ||
      options.keep_images) {
    return nullptr;
  }
  try {
    return std::make_unique<media::GpuJpegDecoder>(task.device.index, true);
  } catch (const DeviceError& error) {
    log(LogLevel::info, "decoding JPEG on the CPU: {}", error.what());
    return nullptr;
  }
}

}  // namespace

class Pipeline::State {
 public:
  State(Task task, const StreamOptions& options)
      : task_(std::move(task)),
        options_(options),
        nvjpeg_(open_nvjpeg(task_, options)),
        workers_(core_count()),
        gpu_decoders_(3),
        // While one call copies or post-processes, another has the GPU or the cores.
        runners_(task_.device.is_cuda() ? 3 : std::clamp<std::size_t>(core_count() / 4, 2, 8)),
        batches_(12 + 2 * core_count() / task_.batch, kBytesInFlight),
        batcher_(task_.batch, times_, stop_.get_token(),
                 [this](const BatchPointer& batch) { dispatch(batch); }) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    stop();
    batcher_.join();
    for (Workers* pool : {&gpu_decoders_, &runners_, &workers_}) pool->stop();
  }

  void start(std::vector<std::string> inputs, Selector select) {
    batcher_.start(std::move(inputs), std::move(select));
  }

  std::optional<Item> next() {
    if (!has_item()) {
      current_ = batches_.pop();
      position_ = 0;
    }
    if (!current_ || stop_.stop_requested()) return std::nullopt;
    if (current_->failure) {
      stop();
      std::rethrow_exception(current_->failure);
    }
    return std::move(current_->items[position_++]);
  }

  bool ready(std::chrono::milliseconds patience) { return has_item() || batches_.ready(patience); }

  void stop() {
    stop_.request_stop();
    batches_.cancel();
  }

  Statistics statistics() const { return {batcher_.skipped(), decoded_on_gpu_, times_.seconds()}; }

 private:
  bool has_item() const { return current_ && position_ < current_->items.size(); }

  /// Runs `job` as part of a batch's stage, and `then` after the last such job.
  template <class Job>
  void submit(Workers& pool, const BatchPointer& batch, Job job,
              void (State::*then)(const BatchPointer&)) {
    ++batch->jobs;
    pool.submit([this, batch, job = std::move(job), then] {
      try {
        if (!stop_.stop_requested()) job();
      } catch (...) {
        std::call_once(batch->failed, [&] { batch->failure = std::current_exception(); });
      }
      end_job(batch, then);
    });
  }

  void end_job(const BatchPointer& batch, void (State::*then)(const BatchPointer&)) {
    if (--batch->jobs > 0) return;
    if (batch->failure || stop_.stop_requested()) return deliver(batch);
    (this->*then)(batch);
  }

  void dispatch(const BatchPointer& batch) {
    if (!batch) return batches_.close();
    if (!batches_.push(batch)) return;
    // This thread counts as a job until it has submitted all the others.
    ++batch->jobs;
    for (std::size_t i = 0; i < batch->items.size(); ++i) {
      if (!batch->sources[i].is_image()) continue;
      const auto job = [this, &item = batch->items[i], &source = batch->sources[i]] {
        decode_on_cpu(item, source, nvjpeg_ != nullptr);
      };
      submit(workers_, batch, job, &State::decode_rest);
    }
    end_job(batch, &State::decode_rest);
  }

  /// With `leave_plain`, a file that nvJPEG may decode is only checked.
  void decode_on_cpu(Item& item, const Source& source, bool leave_plain) {
    const auto timed = times_.measure(Stage::decoding, workers_.size());
    try {
      if (leave_plain && source.type == media::FileType::jpeg &&
          media::is_plain_jpeg(source.bytes)) {
        return;
      }
      item.image = decode_image(bytes_of(source.bytes));
    } catch (const std::exception&) {
      item.error = current_error(item.source);
      item.damaged = content_is_at_fault();
    }
  }

  void decode_rest(const BatchPointer& batch) {
    std::vector<std::size_t> rest;
    for (std::size_t i = 0; i < batch->items.size(); ++i) {
      if (batch->items[i].error.empty() && batch->items[i].image.data == nullptr) rest.push_back(i);
    }
    if (rest.empty()) return infer(batch);
    submit(gpu_decoders_, batch, [=, this] { decode_on_gpu(batch, rest); }, &State::infer);
  }

  void decode_on_gpu(const BatchPointer& batch, const std::vector<std::size_t>& indices) {
    const auto timed = times_.measure(Stage::nvjpeg, gpu_decoders_.size());
    std::vector<media::GpuJpegDecoder::File> files;
    files.reserve(indices.size());
    for (const std::size_t index : indices) {
      const Source& source = batch->sources[index];
      files.push_back({source.bytes, static_cast<int>(source.header.width),
                       static_cast<int>(source.header.height)});
    }
    std::vector<Image> images = nvjpeg_->decode(files);
    for (std::size_t i = 0; i < indices.size(); ++i) {
      Item& item = batch->items[indices[i]];
      if (images[i].data != nullptr) {
        item.image = std::move(images[i]);
        ++decoded_on_gpu_;
        continue;
      }
      const auto job = [this, &item, &source = batch->sources[indices[i]]] {
        decode_on_cpu(item, source, false);
      };
      submit(workers_, batch, job, &State::infer);
    }
  }

  void infer(const BatchPointer& batch) {
    const auto job = [this, &batch = *batch] {
      batch.sources.clear();
      std::vector<Item*> items;
      for (Item& item : batch.items) {
        item.width = item.image.width;
        item.height = item.image.height;
        if (item.error.empty()) items.push_back(&item);
      }
      if (items.empty() || infer_first(items)) return;
      const auto timed = times_.measure(Stage::inference, runners_.size());
      infer_each_once(task_, items, options_.keep_images);
    };
    submit(runners_, batch, job, &State::finish);
  }

  /// The first batch runs alone, since it may tune the model by timing. False for the others.
  bool infer_first(const std::vector<Item*>& items) {
    const std::scoped_lock lock(first_mutex_);
    if (first_failure_) std::rethrow_exception(first_failure_);
    if (std::exchange(started_, true)) return false;
    const auto timed = times_.measure(Stage::first_batch, 1);
    try {
      infer_each_once(task_, items, options_.keep_images);
    } catch (...) {
      first_failure_ = std::current_exception();
      throw;
    }
    return true;
  }

  void finish(const BatchPointer& batch) {
    ++batch->jobs;
    for (Item& item : batch->items) {
      if (!task_.finish || !item.error.empty()) continue;
      const auto job = [this, &item] {
        const auto timed = times_.measure(Stage::finishing, workers_.size());
        try {
          task_.finish(item);
        } catch (const Error&) {
          item.error = current_error(item.source);
        }
      };
      submit(workers_, batch, job, &State::deliver);
    }
    end_job(batch, &State::deliver);
  }

  void deliver(const BatchPointer& batch) { batches_.finish(*batch); }

  Task task_;
  StreamOptions options_;
  std::unique_ptr<media::GpuJpegDecoder> nvjpeg_;
  std::stop_source stop_;

  Workers workers_;
  Workers gpu_decoders_;
  Workers runners_;
  OrderedQueue<Batch> batches_;
  StageTimes times_;
  Batcher batcher_;

  /// The batch that is being handed out.
  BatchPointer current_;
  std::size_t position_ = 0;

  std::mutex first_mutex_;
  bool started_ = false;
  std::exception_ptr first_failure_;

  std::atomic<std::size_t> decoded_on_gpu_ = 0;
};

Pipeline::Pipeline(Task task, std::vector<std::string> inputs, const StreamOptions& options,
                   Selector select)
    : state_(std::make_unique<State>(std::move(task), options)) {
  state_->start(std::move(inputs), std::move(select));
}

Pipeline::~Pipeline() = default;

std::optional<Item> Pipeline::next() { return state_->next(); }

bool Pipeline::ready(std::chrono::milliseconds patience) { return state_->ready(patience); }

void Pipeline::stop() { state_->stop(); }

Statistics Pipeline::statistics() const { return state_->statistics(); }

}  // namespace foveal::pipeline
