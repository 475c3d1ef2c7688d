#include "tasks/pipeline/pipeline.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <utility>

#include "core/error.h"
#include "core/file.h"
#include "core/limits.h"
#include "core/log.h"
#include "core/parallel.h"
#include "core/scope_exit.h"
#include "media/nvjpeg.h"
#include "media/video.h"
#include "tasks/pipeline/queues.h"
#include "tasks/pipeline/source.h"

namespace foveal::pipeline {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kFilesAhead = 128;
/// A larger file is read only once its turn has come.
constexpr std::size_t kReadAheadBytes = std::size_t{4} << 20;
constexpr std::size_t kBatchBytes = std::size_t{256} << 20;
constexpr std::size_t kBytesInFlight = std::size_t{1} << 30;
/// How long a part of a batch waits for a slow list, whose writer may be waiting for the results.
constexpr std::chrono::milliseconds kPatience(50);
constexpr std::size_t kLeastGpuBatch = 8;

struct Read {
  Source source;
  std::exception_ptr failure;
  bool finished = false;
  std::size_t weight = 0;
};

struct Batch {
  std::vector<Item> items;
  /// One for each item. Empty for a video frame.
  std::vector<Source> sources;
  /// Jobs of the current stage that have yet to end.
  std::atomic<std::size_t> jobs = 0;
  std::once_flag failed;
  /// Ends the run when the reader gets here.
  std::exception_ptr failure;
  bool finished = false;
  std::size_t weight = 0;
};

using BatchPointer = std::shared_ptr<Batch>;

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
        readers_(std::clamp<std::size_t>(core_count() / 2, 2, 8)),
        workers_(core_count()),
        gpu_decoders_(3),
        // While one call copies or post-processes, another has the GPU or the cores.
        runners_(task_.device.is_cuda() ? 3 : std::clamp<std::size_t>(core_count() / 4, 2, 8)),
        reads_(kFilesAhead, 0),
        batches_(10 + 2 * core_count() / task_.batch, kBytesInFlight) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    stop();
    for (Workers* pool : {&leaders_, &readers_, &gpu_decoders_, &runners_, &workers_}) pool->stop();
  }

  void start(std::vector<std::string> inputs, Selector select) {
    leaders_.submit([this, inputs = std::move(inputs), select = std::move(select)] {
      list(inputs, select);
      reads_.close();
    });
    leaders_.submit([this] {
      gather();
      batches_.close();
    });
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
    reads_.cancel();
    batches_.cancel();
  }

  Statistics statistics() const {
    Statistics statistics{skipped_, decoded_on_gpu_};
    const std::array<std::size_t, kStages> threads = {
        readers_.size(), workers_.size(), gpu_decoders_.size(), 1, 1,
        runners_.size(), workers_.size()};
    for (std::size_t i = 0; i < kStages; ++i) {
      statistics.seconds[i] = seconds_[i] / static_cast<double>(threads[i]);
    }
    return statistics;
  }

 private:
  bool has_item() const { return current_ && position_ < current_->items.size(); }

  auto timer(Stage stage) {
    return ScopeExit([this, stage, start = Clock::now()] {
      seconds_[static_cast<int>(stage)] +=
          std::chrono::duration<double>(Clock::now() - start).count();
    });
  }

  void list(const std::vector<std::string>& inputs, const Selector& select) {
    try {
      list_inputs(inputs, stop_.get_token(), [&](Input input) {
        const std::optional<std::int64_t> first_frame = select ? select(input) : 0;
        if (!first_frame) return;
        const auto read = std::make_shared<Read>(Read{{std::move(input), *first_frame}});
        if (!reads_.push(read)) return;
        readers_.submit([this, read] {
          const auto timed = timer(Stage::reading);
          read->source.read(kReadAheadBytes, nvjpeg_ != nullptr, stop_.get_token());
          reads_.finish(*read);
        });
      });
    } catch (...) {
      reads_.push(std::make_shared<Read>(Read{{}, std::current_exception(), true}));
    }
  }

  /// Cuts the inputs into batches, in order.
  void gather() {
    try {
      while (const std::shared_ptr<Read> read = reads_.pop()) {
        if (read->failure) std::rethrow_exception(read->failure);
        take(std::move(read->source));
        if (open_ && reads_.idle(kPatience)) dispatch();
      }
      dispatch();
    } catch (...) {
      const auto last = std::make_shared<Batch>();
      last->failure = std::current_exception();
      last->finished = true;
      batches_.push(last);
    }
  }

  void take(Source source) {
    if (source.postponed) {
      source.read(limits::kImageFileBytes, nvjpeg_ != nullptr, stop_.get_token());
    }
    if (source.input.stray) {
      log(LogLevel::debug, "skipping {}", source.input.path);
      ++skipped_;
      return;
    }
    Item item{{.source = source.input.path, .error = source.input.error}, source.input.name};
    if (source.type != media::FileType::video || !item.error.empty()) {
      const std::size_t weight = source.footprint();
      return add(std::move(item), std::move(source), weight);
    }
    try {
      take_frames(source, item);
    } catch (const Error&) {
      item.error = current_error(item.source);
      add(std::move(item), {}, 0);
    }
  }

  void take_frames(Source& source, const Item& video) {
    media::VideoReader::Feed feed;
    if (video.source == kStandardInput) {
      feed = [&start = source.bytes](const std::stop_token& stop) {
        return start.empty() ? read_standard_input(stop) : std::exchange(start, {});
      };
    }
    media::VideoReader reader(video.source, feed, stop_.get_token());
    const auto next_frame = [&] {
      const auto timed = timer(Stage::video);
      return reader.next();
    };
    for (std::int64_t number = 0; const auto frame = next_frame(); ++number) {
      if (number < source.first_frame) continue;
      Item item = video;
      item.frame = number;
      item.time = frame->time;
      item.image = frame->image;
      add(std::move(item), {}, frame->image.row_bytes() * frame->image.height);
    }
  }

  void add(Item item, Source source, std::size_t weight) {
    if (!open_) open_ = std::make_shared<Batch>();
    open_->items.push_back(std::move(item));
    open_->sources.push_back(std::move(source));
    open_->weight += weight;
    if (open_->items.size() >= task_.batch || open_->weight >= kBatchBytes) dispatch();
  }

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

  void dispatch() {
    const BatchPointer batch = std::exchange(open_, nullptr);
    if (!batch || !batches_.push(batch)) return;
    // This thread counts as a job until it has submitted all the others.
    ++batch->jobs;
    std::vector<std::size_t> for_gpu;
    for (std::size_t i = 0; i < batch->items.size(); ++i) {
      if (!batch->sources[i].is_image()) continue;
      if (batch->sources[i].plain_jpeg) {
        for_gpu.push_back(i);
      } else {
        decode_on_cpu(batch, i);
      }
    }
    if (!for_gpu.empty()) {
      submit(gpu_decoders_, batch, [=, this] { decode_on_gpu(batch, for_gpu); }, &State::infer);
    }
    end_job(batch, &State::infer);
  }

  void decode_on_cpu(const BatchPointer& batch, std::size_t index) {
    const auto job = [this, &item = batch->items[index], &source = batch->sources[index]] {
      const auto timed = timer(Stage::decoding);
      try {
        item.image = decode_image(bytes_of(source.bytes));
      } catch (const std::exception&) {
        item.error = current_error(item.source);
      }
    };
    submit(workers_, batch, job, &State::infer);
  }

  void decode_on_gpu(const BatchPointer& batch, const std::vector<std::size_t>& indices) {
    const auto timed = timer(Stage::nvjpeg);
    std::vector<media::GpuJpegDecoder::File> files;
    for (const std::size_t index : indices) {
      const Source& source = batch->sources[index];
      files.push_back({source.bytes, static_cast<int>(source.header.width),
                       static_cast<int>(source.header.height)});
    }
    std::vector<Image> images = nvjpeg_->decode(files);
    for (std::size_t i = 0; i < indices.size(); ++i) {
      if (images[i].data == nullptr) {
        decode_on_cpu(batch, indices[i]);
      } else {
        batch->items[indices[i]].image = std::move(images[i]);
        ++decoded_on_gpu_;
      }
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
      const auto timed = timer(Stage::inference);
      infer_each_once(task_, items, options_.keep_images);
    };
    submit(runners_, batch, job, &State::finish);
  }

  /// The first batch runs alone, since it may tune the model by timing. False for the others.
  bool infer_first(const std::vector<Item*>& items) {
    const std::scoped_lock lock(first_mutex_);
    if (first_failure_) std::rethrow_exception(first_failure_);
    if (std::exchange(started_, true)) return false;
    const auto timed = timer(Stage::first_batch);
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
        const auto timed = timer(Stage::finishing);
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

  /// One lists and one gathers.
  Workers leaders_{2};
  Workers readers_;
  Workers workers_;
  Workers gpu_decoders_;
  Workers runners_;
  OrderedQueue<Read> reads_;
  OrderedQueue<Batch> batches_;

  /// The batch that is being gathered, and the one that is being handed out.
  BatchPointer open_;
  BatchPointer current_;
  std::size_t position_ = 0;

  std::mutex first_mutex_;
  bool started_ = false;
  std::exception_ptr first_failure_;

  std::atomic<std::size_t> skipped_ = 0;
  std::atomic<std::size_t> decoded_on_gpu_ = 0;
  std::array<std::atomic<double>, kStages> seconds_{};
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
