#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>

#include "foveal/image.h"
#include "media/process.h"

/// Video goes through an `ffmpeg` process: $FOVEAL_FFMPEG, or the one on PATH.
namespace foveal::media {

struct VideoFrame {
  /// Upright RGB.
  Image image;
  /// Seconds from the start, if the file says.
  std::optional<double> time;
};

/// Every frame of a file's first video stream, with none repeated or dropped.
class VideoReader {
 public:
  /// Returns the next piece of a video, and nothing at its end or at a stop.
  using Feed = std::function<std::string(const std::stop_token&)>;

  /// Reads from `feed` if there is one, and from `path` otherwise.
  VideoReader(const std::filesystem::path& path, Feed feed, std::stop_token stop);
  VideoReader(const VideoReader&) = delete;
  VideoReader& operator=(const VideoReader&) = delete;
  ~VideoReader();

  /// Nothing after the last frame. Throws InvalidInput there if any part was damaged.
  std::optional<VideoFrame> next();

 private:
  std::optional<std::string> read_line(const Pipe& pipe) const;
  std::optional<double> read_time() const;
  void finish();

  std::stop_token stop_;
  Pipe input_;
  Pipe frames_;
  Pipe times_;
  Capture errors_;
  std::int64_t count_ = 0;
  std::jthread feeder_;
  std::optional<Process> process_;
};

/// An MP4 file with a constant frame rate and no sound.
class VideoWriter {
 public:
  VideoWriter(const std::filesystem::path& path, int width, int height, double frame_rate);

  /// Takes RGB of the video's size, with no gap between rows. Both throw IoError.
  void write(const Image& frame);
  void finish();

 private:
  Pipe frames_;
  Capture errors_;
  std::optional<Process> process_;
};

/// What a video's header states. 0 stands for what it does not.
struct VideoInfo {
  double seconds = 0;
  /// The mean, in frames a second.
  double frame_rate = 0;
};

VideoInfo video_info(const std::filesystem::path& path);

}  // namespace foveal::media
