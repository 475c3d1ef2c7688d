#pragma once

#include <cstdint>
#include <deque>
#include <stop_token>

#include "media/video.h"
#include "pipeline/source.h"

namespace foveal::pipeline {

/// The frames of one video, in a file or on a pipe. Damage gives a last frame with an `error`.
class VideoSource final : public Source {
 public:
  /// `common` is what its frames share, such as the path. It gives frame `first`, and then every
  /// `stride`th.
  VideoSource(media::EncodedVideo video, SourceFrame common, std::int64_t first, int stride,
              std::stop_token stop, Statistics& statistics);

  /// Decodes ahead, to see whether `count` more frames follow. Throws as media::VideoReader does.
  bool has_frames(std::size_t count);

  Status next(SourceFrame& frame, Patience patience) override;

 private:
  media::VideoReader reader_;
  SourceFrame common_;
  /// The number of the next frame to give.
  std::int64_t wanted_;
  int stride_;
  Statistics& statistics_;
  std::deque<media::VideoFrame> ahead_;
  /// Of the first frame in `ahead_`.
  std::int64_t number_ = 0;
  bool failed_ = false;
};

}  // namespace foveal::pipeline
