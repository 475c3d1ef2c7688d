#pragma once

#include <cstdint>
#include <deque>
#include <stop_token>

#include "media/video.h"
#include "pipeline/source.h"

namespace foveal::pipeline {

/// Every frame of one video, in a file or on a pipe. Damage gives a last frame with an `error`.
class VideoSource final : public Source {
 public:
  /// `common` is what its frames share, such as the path. Those before `first` are passed over.
  VideoSource(media::EncodedVideo video, SourceFrame common, std::int64_t first,
              std::stop_token stop, Statistics& statistics);

  /// Decodes ahead, to see whether `count` more frames follow. Throws as media::VideoReader does.
  bool has_frames(std::size_t count);

  Status next(SourceFrame& frame, Patience patience) override;

 private:
  media::VideoReader reader_;
  SourceFrame common_;
  std::int64_t first_;
  Statistics& statistics_;
  std::deque<media::VideoFrame> ahead_;
  /// Of the first frame in `ahead_`.
  std::int64_t number_ = 0;
  bool failed_ = false;
};

}  // namespace foveal::pipeline
