#include "pipeline/pipeline.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "core/error.h"
#include "core/file.h"
#include "core/log.h"
#include "core/parallel.h"
#include "core/thread_pool.h"
#include "media/nvjpeg.h"
#include "media/yuv.h"
#include "pipeline/ordered_queue.h"
#include "pipeline/sources/input_file.h"
#include "pipeline/turns.h"

namespace foveal::pipeline {
namespace {

constexpr std::size_t kBytesInFlight = std::size_t{1} << 30;
constexpr std::size_t kBatchBytes = std::size_t{256} << 20;
/// In one batch.
constexpr std::size_t kMostBlanks = 1024;
constexpr std::size_t kLeastGpuBatch = 8;
/// How long a part of a batch waits for a slow source.
constexpr std::chrono::milliseconds kPatience(50);

struct Batch {
  std::vector<Item> items;
  /// Its turn at Task::follow.
  std::size_t turn = 0;
  /// Jobs of the current stage that have yet to end.
  std::atomic<std::size_t> jobs = 0;
  std::once_flag failed;
  /// Ends the run when the reader gets here.
  std::exception_ptr failure;
  bool finished = false;
  std::size_t weight = 0;
};

using BatchPointer = std::shared_ptr<Batch>;

/// The memory that a frame takes up to its inference.
std::size_t footprint(const SourceFrame& frame) {
  if (frame.blank) return kBatchBytes / kMostBlanks;
  if (!frame.encoded) return frame.image.row_bytes() * media::stored_rows(frame.image).count;
  const media::Header& header = frame.encoded->header;
  return frame.encoded->bytes.size() + 3 * header.width * header.height;
}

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
  State(Task task, const OpenSource& open, const StreamOptions& options)
      : task_(std::move(task)),
        keep_images_(options.keep_images),
        nvjpeg_(open_nvjpeg(task_, options)),
        workers_(core_count()),
        gpu_decoders_(3),
        // While one call copies or post-processes, another has the GPU or the cores.
        runners_(task_.device.is_cuda() ? 3 : std::clamp<std::size_t>(core_count() / 4, 2, 8)),
        batches_(12 + 2 * core_count() / task_.batch, kBytesInFlight),
        source_(open(stop_.get_token(), statistics_)),
        batcher_([this] { read_source(); }) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    stop();
    batcher_.join();
    for (ThreadPool* pool : {&gpu_decoders_, &runners_, &workers_}) pool->stop();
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

  Statistics& statistics() { return statistics_; }

 private:
  bool has_item() const { return current_ && position_ < current_->items.size(); }

  void read_source() {
    try {
      while (!stop_.stop_requested() && read_batch()) {
      }
    } catch (...) {
      const auto last = std::make_shared<Batch>();
      last->failure = std::current_exception();
      dispatch(last);
    }
    batches_.close();
  }

  /// False at the source's end.
  bool read_batch() {
    // A live frame is taken only when it can run, and then waits for no others.
    const bool is_live = statistics_.live_inputs > 0;
    if (is_live) batches_.await_fewer(runners_.size() + 1);
    const std::chrono::milliseconds patience = is_live ? std::chrono::milliseconds(0) : kPatience;

    const auto batch = std::make_shared<Batch>();
    Source::Status status = Source::Status::frame;
    std::size_t frames = 0;
    while (frames < task_.batch && batch->weight < kBatchBytes) {
      Item item;
      status = source_->next(item, batch->items.empty() ? Source::Patience() : patience);
      if (status != Source::Status::frame) break;
      frames += item.blank ? 0 : 1;
      batch->weight += footprint(item);
      batch->items.push_back(std::move(item));
    }
    if (!batch->items.empty()) dispatch(batch);
    return status != Source::Status::end;
  }

  /// Runs `job` as part of a batch's stage, and `then` after the last such job.
  template <class Job>
  void submit(ThreadPool& pool, const BatchPointer& batch, Job job,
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
    if (!batches_.push(batch)) return;
    batch->turn = turns_.issue();
    // This thread counts as a job until it has submitted all the others.
    ++batch->jobs;
    for (Item& item : batch->items) {
      if (!item.encoded && !item.make_image) continue;
      const auto job = [this, &item] { decode_on_cpu(item, nvjpeg_ != nullptr); };
      submit(workers_, batch, job, &State::decode_rest);
    }
    end_job(batch, &State::decode_rest);
  }

  /// With `leave_plain`, a file that nvJPEG may decode is only checked.
  void decode_on_cpu(Item& item, bool leave_plain) {
    const auto timed = statistics_.measure(Stage::decoding, workers_.size());
    try {
      if (item.make_image) {
        item.image = std::exchange(item.make_image, nullptr)();
        if (item.image.device.is_cuda()) ++statistics_.frames_on_gpu;
        return;
      }
      const EncodedImage& file = *item.encoded;
      if (leave_plain && file.type == media::FileType::jpeg && media::is_plain_jpeg(file.bytes)) {
        return;
      }
      item.image = decode_image(bytes_of(file.bytes));
    } catch (const std::exception&) {
      record_error(item);
    }
  }

  void decode_rest(const BatchPointer& batch) {
    std::vector<std::size_t> rest;
    for (std::size_t i = 0; i < batch->items.size(); ++i) {
      if (batch->items[i].has_picture() && batch->items[i].image.data == nullptr) rest.push_back(i);
    }
    if (rest.empty()) return infer(batch);
    submit(gpu_decoders_, batch, [=, this] { decode_on_gpu(batch, rest); }, &State::infer);
  }

  void decode_on_gpu(const BatchPointer& batch, const std::vector<std::size_t>& indices) {
    const auto timed = statistics_.measure(Stage::nvjpeg, gpu_decoders_.size());
    std::vector<media::GpuJpegDecoder::File> files;
    files.reserve(indices.size());
    for (const std::size_t index : indices) {
      const EncodedImage& file = *batch->items[index].encoded;
      files.push_back(
          {file.bytes, static_cast<int>(file.header.width), static_cast<int>(file.header.height)});
    }
    std::vector<Image> images = nvjpeg_->decode(files);
    for (std::size_t i = 0; i < indices.size(); ++i) {
      Item& item = batch->items[indices[i]];
      if (images[i].data != nullptr) {
        item.image = std::move(images[i]);
        ++statistics_.decoded_on_gpu;
        continue;
      }
      submit(workers_, batch, [this, &item] { decode_on_cpu(item, false); }, &State::infer);
    }
  }

  void infer(const BatchPointer& batch) {
    const auto job = [this, &batch = *batch] {
      std::vector<Item*> items;
      for (Item& item : batch.items) {
        item.encoded.reset();
        item.width = item.image.width;
        item.height = item.image.height;
        if (item.has_picture()) items.push_back(&item);
      }
      if (items.empty() || infer_first(items)) return;
      const auto timed = statistics_.measure(Stage::inference, runners_.size());
      infer_each_once(task_, items, keep_images_);
    };
    submit(runners_, batch, job, task_.follow ? &State::follow : &State::finish);
  }

  /// Batches take turns, and the sequences of one run side by side.
  void follow(const BatchPointer& batch) {
    turns_.await(batch->turn, [this, batch] {
      std::map<const Sequence*, std::vector<Item*>> sequences;
      for (Item& item : batch->items) {
        if (!item.blank) sequences[item.sequence.get()].push_back(&item);
      }
      ++batch->jobs;
      for (auto& sequence : sequences) {
        const auto job = [this, items = std::move(sequence.second)] {
          const auto timed = statistics_.measure(Stage::tracking, workers_.size());
          for (Item* item : items) task_.follow(*item);
        };
        submit(workers_, batch, job, &State::end_turn);
      }
      end_job(batch, &State::end_turn);
    });
  }

  void end_turn(const BatchPointer& batch) {
    finish(batch);
    turns_.advance();
  }

  /// The first batch runs alone, since it may tune the model by timing. False for the others.
  bool infer_first(const std::vector<Item*>& items) {
    const std::scoped_lock lock(first_mutex_);
    if (first_failure_) std::rethrow_exception(first_failure_);
    if (std::exchange(started_, true)) return false;
    const auto timed = statistics_.measure(Stage::first_batch, 1);
    try {
      infer_each_once(task_, items, keep_images_);
    } catch (...) {
      first_failure_ = std::current_exception();
      throw;
    }
    return true;
  }

  void finish(const BatchPointer& batch) {
    ++batch->jobs;
    for (Item& item : batch->items) {
      if (!task_.finish || !item.has_picture()) continue;
      const auto job = [this, &item] {
        const auto timed = statistics_.measure(Stage::drawing, workers_.size());
        try {
          task_.finish(item);
        } catch (const Error&) {
          record_error(item);
          // The picture was decoded, so a resumed run tries it again.
          item.damaged = false;
        }
      };
      submit(workers_, batch, job, &State::deliver);
    }
    end_job(batch, &State::deliver);
  }

  void deliver(const BatchPointer& batch) { batches_.finish(*batch); }

  Task task_;
  bool keep_images_;
  std::unique_ptr<media::GpuJpegDecoder> nvjpeg_;
  std::stop_source stop_;

  ThreadPool workers_;
  ThreadPool gpu_decoders_;
  ThreadPool runners_;
  OrderedQueue<Batch> batches_;
  Turns turns_;
  Statistics statistics_;

  /// The batch that is being handed out.
  BatchPointer current_;
  std::size_t position_ = 0;

  std::mutex first_mutex_;
  bool started_ = false;
  std::exception_ptr first_failure_;

  std::unique_ptr<Source> source_;
  /// Reads the source. It comes last, since it starts at once.
  std::jthread batcher_;
};

Pipeline::Pipeline(Task task, const OpenSource& open, const StreamOptions& options)
    : state_(std::make_unique<State>(std::move(task), open, options)) {}

Pipeline::~Pipeline() = default;

std::optional<Item> Pipeline::next() { return state_->next(); }

bool Pipeline::ready(std::chrono::milliseconds patience) { return state_->ready(patience); }

void Pipeline::stop() { state_->stop(); }

Statistics& Pipeline::statistics() const { return state_->statistics(); }

}  // namespace foveal::pipeline
