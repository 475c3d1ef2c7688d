#include "pipeline/batcher.h"

#include <algorithm>
#include <utility>

#include "core/limits.h"
#include "core/log.h"
#include "core/parallel.h"
#include "core/text.h"
#include "foveal/error.h"
#include "media/video.h"

namespace foveal::pipeline {
namespace {

constexpr std::size_t kFilesAhead = 128;
/// A larger file is read only once its turn has come.
constexpr std::size_t kReadAheadBytes = std::size_t{4} << 20;
constexpr std::size_t kBatchBytes = std::size_t{256} << 20;
/// How long a part of a batch waits for a slow list, whose writer may be waiting for the results.
constexpr std::chrono::milliseconds kPatience(50);

}  // namespace

Batcher::Batcher(std::size_t size, StageTimes& times, std::stop_token stop,
                 std::function<void(const BatchPointer&)> emit)
    : size_(size),
      times_(times),
      stop_(std::move(stop)),
      emit_(std::move(emit)),
      reads_(kFilesAhead, 0),
      readers_(std::clamp<std::size_t>(core_count() / 2, 2, 8)) {}

void Batcher::start(std::vector<std::string> inputs, Pipeline::Selector select) {
  leaders_.submit([this, inputs = std::move(inputs), select = std::move(select)] {
    list(inputs, select);
    reads_.close();
  });
  leaders_.submit([this] {
    gather();
    emit_(nullptr);
  });
}

void Batcher::join() {
  reads_.cancel();
  leaders_.stop();
  readers_.stop();
}

void Batcher::list(const std::vector<std::string>& inputs, const Pipeline::Selector& select) {
  std::size_t listed = 0;
  try {
    list_inputs(inputs, stop_, [&](Input input) {
      const std::size_t number = listed++;
      const std::optional<std::int64_t> first_frame = select ? select(input) : 0;
      if (!first_frame) return;
      const auto read = std::make_shared<Read>(Read{{std::move(input), *first_frame, number}});
      if (!reads_.push(read)) return;
      readers_.submit([this, read] {
        const auto timed = times_.measure(Stage::reading, readers_.size());
        read->source.read(kReadAheadBytes, stop_);
        reads_.finish(*read);
      });
    });
  } catch (...) {
    reads_.push(std::make_shared<Read>(Read{{}, std::current_exception(), true}));
  }
}

void Batcher::gather() {
  try {
    while (const std::shared_ptr<Read> read = reads_.pop()) {
      if (stop_.stop_requested()) return;
      if (read->failure) std::rethrow_exception(read->failure);
      take(std::move(read->source));
      if (open_ && reads_.idle(kPatience)) dispatch();
    }
    dispatch();
  } catch (...) {
    const auto last = std::make_shared<Batch>();
    last->failure = std::current_exception();
    emit_(last);
  }
}

void Batcher::take(Source source) {
  if (source.postponed) {
    source.read(limits::kImageFileBytes, stop_);
  }
  if (source.input.stray) return skip(source.input.path);
  Item item{{.source = source.input.path, .error = source.input.error}, source.input.name};
  item.input = source.number;
  item.digest = source.digest;
  item.damaged = source.damaged;
  if (source.is_image() || !item.error.empty()) {
    const std::size_t weight = source.footprint();
    return add(std::move(item), std::move(source), weight);
  }
  try {
    if (!take_frames(source, item)) skip(item.source);
  } catch (const Error&) {
    item.error = current_error(item.source);
    item.damaged = content_is_at_fault();
    add(std::move(item), {}, 0);
  }
}

bool Batcher::take_frames(Source& source, const Item& video) {
  // A file in a folder whose name and first bytes do not suggest a video. FFmpeg can make one frame
  // out of a mask or a depth map, so such a file counts only if it gives two.
  const bool unlikely = source.input.optional && source.type == media::FileType::unknown;
  if (unlikely && sidecars_.includes(video.source, source.bytes)) return false;

  std::optional<media::VideoReader> reader;
  const auto next_frame = [&] {
    const auto timed = times_.measure(Stage::video, 1);
    return reader->next();
  };
  std::optional<media::VideoFrame> frame;
  std::optional<media::VideoFrame> ahead;
  try {
    reader.emplace(media::VideoSource{video.source, source.bytes, source.rest, source.demuxer},
                   stop_);
    frame = next_frame();
    if (unlikely && frame) ahead = next_frame();
  } catch (const media::NoVideo&) {
    if (!source.input.optional) throw;
  } catch (const Error&) {
    if (!unlikely) throw;
  }
  if (unlikely) sidecars_.record(video.source, source.bytes, ahead.has_value());
  if (!frame || (unlikely && !ahead)) return stop_.stop_requested();

  for (std::int64_t number = 0; frame; ++number) {
    if (number >= source.first_frame) {
      Item item = video;
      item.frame = number;
      item.time = frame->time;
      item.pixel_aspect = frame->pixel_aspect;
      item.image = frame->image;
      add(std::move(item), {}, frame->image.row_bytes() * frame->image.height);
    }
    frame = ahead ? std::exchange(ahead, std::nullopt) : next_frame();
  }
  return true;
}

void Batcher::skip(const std::string& path) {
  log(LogLevel::debug, "skipping {}", printable(path));
  ++skipped_;
}

void Batcher::add(Item item, Source source, std::size_t weight) {
  if (!open_) open_ = std::make_shared<Batch>();
  open_->items.push_back(std::move(item));
  open_->sources.push_back(std::move(source));
  open_->weight += weight;
  if (open_->items.size() >= size_ || open_->weight >= kBatchBytes) dispatch();
}

void Batcher::dispatch() {
  if (open_) emit_(std::exchange(open_, nullptr));
}

}  // namespace foveal::pipeline
