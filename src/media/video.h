#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "core/process.h"
#include "foveal/error.h"
#include "foveal/image.h"

/// Video goes through `ffmpeg` processes. Errors leave out the file's name. They are IoError if
/// ffmpeg is missing or was killed.
namespace foveal::media {

struct VideoFrame {
  /// Upright RGB, in this frame's own size.
  Image image;
  /// Seconds from the start, if the file says.
  std::optional<double> time;
  /// A pixel's width over its height, as the first frame is shown.
  double pixel_aspect = 1;
};

/// Returns the next piece of a pipe, and nothing at its end or at a stop.
using Feed = std::function<std::string(const std::stop_token&)>;

struct EncodedVideo {
  std::filesystem::path path;
  /// The first bytes: at least kSignatureBytes, if there are so many.
  std::string start;
  /// For a pipe: what follows `start`. Otherwise `path` is read.
  Feed rest;
  /// As from sequence_demuxer(). If it is empty, FFmpeg chooses.
  std::string_view demuxer;
};

/// FFmpeg does not know the format, or finds no pictures in it.
class NoVideo : public InvalidInput {
 public:
  using InvalidInput::InvalidInput;
};

/// Every frame of a file's first video stream, with none repeated or dropped.
class VideoReader {
 public:
  VideoReader(EncodedVideo source, std::stop_token stop);
  VideoReader(const VideoReader&) = delete;
  VideoReader& operator=(const VideoReader&) = delete;
  ~VideoReader();

  /// Nothing after the last frame. Throws InvalidInput there if any part was damaged.
  std::optional<VideoFrame> next();

 private:
  class State;
  std::unique_ptr<State> state_;
};

/// An MP4 file with no sound.
class VideoWriter {
 public:
  VideoWriter(const std::filesystem::path& path, int width, int height, double pixel_aspect);

  /// Takes RGB with no gap between rows, and the frame's time in its source. A frame of another
  /// size is fitted into the video's, between black bars. Both throw IoError.
  void write(const Image& frame, std::optional<double> time);
  void finish();

 private:
  [[noreturn]] void fail_writing();

  Pipe frames_;
  CapturedOutput log_;
  Process process_;
  std::optional<double> source_time_;
  /// In seconds: the next frame's distance from the last, unless its time says otherwise.
  double step_ = 1.0 / 25;
  /// The last frame's time in the new file.
  std::optional<double> time_;
};

}  // namespace foveal::media
