#include "pipeline/sources/file_source.h"

#include <algorithm>
#include <exception>
#include <memory>
#include <utility>

#include "core/limits.h"
#include "core/log.h"
#include "core/parallel.h"
#include "core/text.h"
#include "pipeline/queues.h"
#include "pipeline/sources/input_file.h"
#include "pipeline/sources/sidecars.h"
#include "pipeline/sources/video_source.h"

namespace foveal::pipeline {
namespace {

constexpr std::size_t kFilesAhead = 128;
/// A larger file is read only once its turn has come.
constexpr std::size_t kReadAheadBytes = std::size_t{4} << 20;

/// One thread lists the inputs, and several read them ahead.
class FileSource final : public Source {
 public:
  FileSource(std::vector<std::string> inputs, Selector select, int stride, std::stop_token stop,
             Statistics& statistics)
      : stride_(stride),
        stop_(std::move(stop)),
        statistics_(statistics),
        cancel_(stop_, [this] { reads_.cancel(); }),
        lister_([this, inputs = std::move(inputs), select = std::move(select)] {
          list(inputs, select);
          reads_.close();
        }) {}

  Status next(SourceFrame& frame, Patience patience) override {
    while (!video_ || video_->next(frame, patience) == Status::end) {
      video_.reset();
      if (patience && reads_.idle(*patience)) return Status::idle;
      const std::shared_ptr<Read> read = reads_.pop();
      if (!read) return Status::end;
      if (read->failure) std::rethrow_exception(read->failure);
      if (take(read->file, frame)) break;
    }
    return Status::frame;
  }

 private:
  struct Read {
    InputFile file;
    std::exception_ptr failure;
    bool finished = false;
    std::size_t weight = 0;
  };

  void list(const std::vector<std::string>& inputs, const Selector& select) {
    std::size_t listed = 0;
    try {
      list_inputs(inputs, stop_, [&](Input input) {
        const std::size_t number = listed++;
        const std::optional<std::int64_t> first_frame = select ? select(input) : 0;
        if (!first_frame) return;
        SourceFrame common{{.source = input.path, .error = input.error}, input.name, number};
        const auto read =
            std::make_shared<Read>(Read{{std::move(input), *first_frame, std::move(common)}});
        if (!reads_.push(read)) return;
        readers_.submit([this, read] {
          const auto timed = statistics_.measure(Stage::reading, readers_.size());
          read->file.read(kReadAheadBytes, stop_);
          reads_.finish(*read);
        });
      });
    } catch (...) {
      reads_.push(std::make_shared<Read>(Read{{}, std::current_exception(), true}));
    }
  }

  /// True if the file is one frame: an image, or a failure. Otherwise it is skipped or is `video_`.
  bool take(InputFile& file, SourceFrame& frame) {
    if (file.postponed) file.read(limits::kImageFileBytes, stop_);
    if (file.is_image()) file.common.encoded = {std::move(file.bytes), file.type, file.header};
    frame = std::move(file.common);
    if (frame.encoded || !frame.error.empty()) return true;
    try {
      if (file.input.stray || !open_video(file, frame)) {
        log(LogLevel::debug, "skipping {}", printable(frame.source));
        ++statistics_.skipped;
      }
      return false;
    } catch (const Error&) {
      record_error(frame);
      return true;
    }
  }

  /// False if a file that was merely found turns out to be no video.
  bool open_video(const InputFile& file, const SourceFrame& common) {
    // A file in a folder whose name and first bytes do not suggest a video. FFmpeg can make one
    // frame out of a mask or a depth map, so such a file counts only if it gives two.
    const bool unlikely = file.input.optional && file.type == media::FileType::unknown;
    if (unlikely && sidecars_.includes(common.source, file.bytes)) return false;
    try {
      auto video = std::make_unique<VideoSource>(
          media::EncodedVideo{common.source, file.bytes, file.rest, file.demuxer}, common,
          file.first_frame, stride_, stop_, statistics_);
      if (video->has_frames(unlikely ? 2 : 1)) video_ = std::move(video);
    } catch (const media::NoVideo&) {
      if (!file.input.optional) throw;
    } catch (const Error&) {
      if (!unlikely) throw;
    }
    if (unlikely) sidecars_.record(common.source, file.bytes, video_ != nullptr);
    return video_ || stop_.stop_requested();
  }

  int stride_;
  std::stop_token stop_;
  Statistics& statistics_;
  OrderedQueue<Read> reads_{kFilesAhead, 0};
  std::stop_callback<std::function<void()>> cancel_;
  Sidecars sidecars_;
  std::unique_ptr<Source> video_;
  /// The threads come last, so that they end before what they use.
  Workers readers_{std::clamp<std::size_t>(core_count() / 2, 2, 8)};
  std::jthread lister_;
};

}  // namespace

OpenSource file_source(std::vector<std::string> inputs, Selector select, int stride) {
  return [inputs = std::move(inputs), select = std::move(select), stride](
             const std::stop_token& stop, Statistics& statistics) mutable {
    return std::make_unique<FileSource>(std::move(inputs), std::move(select), stride, stop,
                                        statistics);
  };
}

}  // namespace foveal::pipeline
