#include "pipeline/sources/input_source.h"

#include <algorithm>
#include <exception>
#include <limits>
#include <map>
#include <memory>
#include <utility>

#include "core/limits.h"
#include "core/parallel.h"
#include "core/thread_pool.h"
#include "pipeline/ordered_queue.h"
#include "pipeline/sources/live_input.h"
#include "pipeline/sources/pushed_frames.h"
#include "pipeline/sources/sidecars.h"
#include "pipeline/sources/video_source.h"

namespace foveal::pipeline {
namespace {

constexpr std::size_t kFilesAhead = 128;
/// A larger file is read only once its turn has come.
constexpr std::size_t kReadAheadBytes = std::size_t{4} << 20;

Mixer::Limits video_limits(const StreamOptions& options, bool has_gpu_decoder) {
  if (const auto chosen = static_cast<std::size_t>(options.videos); chosen > 0) {
    return {chosen, chosen};
  }
  // A video uses one of a GPU's decoding engines at a time, and several of the CPU's cores.
  constexpr std::size_t kGpuVideos = 32;
  const std::size_t on_cpu = std::clamp<std::size_t>(core_count() / 4, 2, 8);
  return {has_gpu_decoder ? kGpuVideos : on_cpu, on_cpu};
}

/// The one frame of an image or a failure. Nothing for a file that is skipped or may be a video.
std::optional<SourceFrame> only_frame(InputFile& file, const std::stop_token& stop) {
  if (file.postponed) file.read(limits::kImageFileBytes, stop);
  if (file.is_image()) file.common.encoded = {std::move(file.bytes), file.type, file.header};
  if (!file.common.encoded && file.common.error.empty()) return std::nullopt;
  file.common.last = true;
  return std::move(file.common);
}

/// One thread lists the inputs, several read files ahead, and one takes those in order. Each video,
/// pipe and camera has a thread of its own.
class InputSource final : public Source {
 public:
  InputSource(std::vector<std::string> inputs, StreamOptions options, Selector select,
              const media::OpenDecoder& gpu_decoder, NameOrder order, const std::stop_token& stop,
              Statistics& statistics)
      : options_(std::move(options)),
        select_(std::move(select)),
        mixer_(std::make_shared<Mixer>(video_limits(options_, gpu_decoder != nullptr),
                                       options_.stride, statistics)),
        context_{options_, gpu_decoder, stop, statistics, *mixer_},
        cancel_(stop, [this] { cancel(); }) {
    run(mixer_->open(Lane::Kind::images), [this](Lane& images) { take_files(images); });
    lister_ = std::jthread([this, order, inputs = std::move(inputs)] { list(inputs, order); });
  }

  Status next(SourceFrame& frame, Patience patience) override {
    return mixer_->next(frame, patience);
  }

 private:
  struct Read {
    InputFile file;
    std::exception_ptr failure;
    bool finished = false;
    std::size_t weight = 0;
  };

  void cancel() {
    reads_.cancel();
    mixer_->cancel();
    for (const FrameQueue& queue : options_.pushed) queue.close();
  }

  /// Fills a lane, on another thread.
  void run(const std::shared_ptr<Lane>& lane, std::function<void(Lane&)> fill) {
    lanes_.submit([this, lane, fill = std::move(fill)]() mutable {
      try {
        std::exchange(fill, nullptr)(*lane);
      } catch (...) {
        mixer_->fail(std::current_exception());
      }
      lane->close();
    });
  }

  void list(std::vector<std::string> inputs, NameOrder order) {
    try {
      for (const FrameQueue& queue : options_.pushed) start_pushed(queue);
      // A camera is not to wait for the files before it.
      std::ranges::stable_partition(inputs, is_url);
      const auto visit = [this](Input input) { start(std::move(input)); };
      list_inputs(inputs, context_.stop, visit, Urls::open, order);
      while (options_.more_inputs && !context_.stop.stop_requested()) {
        const std::optional<std::string> more = options_.more_inputs(context_.stop);
        if (!more) break;
        list_inputs({*more}, context_.stop, visit, Urls::open, order);
      }
      if (!context_.stop.stop_requested()) --context_.statistics.unfinished_inputs;
    } catch (...) {
      reads_.push(std::make_shared<Read>(Read{{}, std::current_exception(), true}));
    }
    reads_.close();
  }

  /// Nothing if the input is left out.
  std::optional<InputFile> admit(Input input, bool live) {
    const bool has_no_place = input.kind == Input::Kind::stream;
    // Two cameras may differ in nothing but their secrets.
    if (const int count = has_no_place ? ++names_[input.path] : 1; count > 1) {
      input = stream_input(fmt::format("{}#{}", input.path, count), std::move(input.url));
    }
    const std::size_t number = listed_++;
    const std::optional<std::int64_t> first_frame = select_ ? select_(input) : 0;
    if (!first_frame) return std::nullopt;
    SourceFrame common;
    common.source = input.path;
    common.error = input.error;
    common.name = input.name;
    common.input = number;
    common.live = live;
    if (!live && !has_no_place && !options_.interleave) common.turn = turns_++;
    ++(live ? context_.statistics.live_inputs : context_.statistics.unfinished_inputs);
    return InputFile{std::move(input), *first_frame, std::move(common)};
  }

  void start_pushed(const FrameQueue& queue) {
    FrameQueue::State& frames = queue.state();
    const std::optional<InputFile> file = admit(stream_input(frames.name()), frames.is_live());
    if (!file) return;
    run(mixer_->open(Lane::Kind::stream), [this, &frames, common = file->common](Lane& lane) {
      frames.play(common, options_.stride, lane, context_.stop);
    });
  }

  void start(Input input) {
    const bool live = input.url || (options_.live && input.kind != Input::Kind::file);
    const bool is_pipe = input.kind == Input::Kind::pipe && input.path != kStandardInput;
    const bool is_download =
        input.url && is_named_as_picture(input.path.substr(0, input.path.find_first_of("?#")));
    std::optional<InputFile> file = admit(std::move(input), live);
    if (!file) return;
    if (live || is_pipe) {
      run(mixer_->open(is_download ? Lane::Kind::download : Lane::Kind::stream),
          [this, file = std::move(*file)](Lane& lane) { play_stream(file, lane); });
      return;
    }
    const auto read = std::make_shared<Read>(Read{std::move(*file)});
    if (!reads_.push(read)) return;
    readers_.submit([this, read] {
      const auto timed = context_.statistics.measure(Stage::reading, readers_.size());
      read->file.read(kReadAheadBytes, context_.stop);
      reads_.finish(*read);
    });
  }

  void play_stream(InputFile file, Lane& lane) {
    if (file.common.live) {
      std::optional<InputFile> finite = play_live(file, lane, context_);
      if (!finite) return;
      file = std::move(*finite);
      file.common.live = false;
      ++context_.statistics.unfinished_inputs;
      --context_.statistics.live_inputs;
    } else {
      file.read(limits::kImageFileBytes, context_.stop);
    }
    if (std::optional<SourceFrame> frame = only_frame(file, context_.stop)) {
      lane.push(std::move(*frame));
      return;
    }
    if (file.common.turn) {
      // A video on a pipe may never end, so the inputs after it are not kept waiting.
      SourceFrame passing = file.common;
      passing.blank = true;
      lane.push(std::move(passing));
      file.common.turn.reset();
    }
    VideoSource(std::move(file), lane, context_).play();
  }

  void take_files(Lane& images) {
    while (const std::shared_ptr<Read> read = reads_.pop()) {
      if (read->failure) std::rethrow_exception(read->failure);
      InputFile& file = read->file;
      if (std::optional<SourceFrame> frame = only_frame(file, context_.stop)) {
        images.push(std::move(*frame));
      } else if (file.input.stray ||
                 (is_unlikely(file) && sidecars_.includes(file.common.source, file.bytes))) {
        images.push(skipped(file.common, context_.statistics));
      } else {
        start_video(file);
      }
    }
  }

  /// A file in a folder whose name and first bytes do not suggest a video.
  static bool is_unlikely(const InputFile& file) {
    return file.input.optional && file.type == media::FileType::unknown;
  }

  void start_video(const InputFile& file) {
    const std::shared_ptr<Lane> lane = mixer_->open(Lane::Kind::video);
    auto video = std::make_shared<VideoSource>(file, *lane, context_);
    if (is_unlikely(file)) {
      const bool is_video = has_two_frames(*video);
      sidecars_.record(file.common.source, file.bytes, is_video);
      if (!is_video) {
        lane->push(skipped(file.common, context_.statistics));
        return lane->close();
      }
    }
    run(lane, [video = std::move(video)](Lane&) { video->play(); });
  }

  /// FFmpeg can make one frame out of a mask or a depth map.
  static bool has_two_frames(VideoSource& video) {
    try {
      return video.has_frames(2);
    } catch (const Error&) {
      return false;
    }
  }

  StreamOptions options_;
  Selector select_;
  std::shared_ptr<Mixer> mixer_;
  SourceContext context_;
  OrderedQueue<Read> reads_{kFilesAhead, 0};
  std::stop_callback<std::function<void()>> cancel_;
  Sidecars sidecars_;
  /// For the thread that lists.
  std::size_t listed_ = 0;
  std::size_t turns_ = 0;
  std::map<std::string, int> names_;
  /// The threads come last, so that they end before what they use.
  ThreadPool lanes_{std::numeric_limits<std::size_t>::max()};
  ThreadPool readers_{std::clamp<std::size_t>(core_count() / 2, 2, 8)};
  std::jthread lister_;
};

}  // namespace

OpenSource input_source(std::vector<std::string> inputs, StreamOptions options, Selector select,
                        media::OpenDecoder gpu_decoder, NameOrder order) {
  for (const FrameQueue& queue : options.pushed) queue.state().claim();
  return [inputs = std::move(inputs), options = std::move(options), select = std::move(select),
          gpu_decoder = std::move(gpu_decoder),
          order](const std::stop_token& stop, Statistics& statistics) mutable {
    return std::make_unique<InputSource>(std::move(inputs), std::move(options), std::move(select),
                                         gpu_decoder, order, stop, statistics);
  };
}

}  // namespace foveal::pipeline
