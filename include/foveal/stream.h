#pragma once

#include <any>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "foveal/detector.h"
#include "foveal/image.h"

namespace foveal {

/// What decodes JPEG files. The two differ slightly in their pixels.
enum class Decoder : std::uint8_t {
  automatic,  ///< nvJPEG for batches of 8 or more on a GPU that has JPEG engines, else the CPU.
  nvjpeg,     ///< nvJPEG, and the CPU for each file that it cannot take.
  cpu,
};

struct StreamOptions {
  Decoder decoder = Decoder::automatic;
  /// Returns each frame's pixels, in RGB on the host.
  bool keep_images = false;
};

/// An image file, or one frame of a video.
struct Frame {
  /// The file's path, in the bytes that the system uses.
  std::string source;
  /// For a video: the frame's number from 0, and its time in seconds.
  std::optional<std::int64_t> frame;
  std::optional<double> time;
  int width = 0;
  int height = 0;
  /// A pixel's width over its height: 1, except in an anamorphic video.
  double pixel_aspect = 1;
  /// Why there is no result. Empty on success.
  std::string error;
  /// Empty without StreamOptions::keep_images.
  Image image;
};

template <class Result>
struct FrameResult : Frame {
  Result result;
};

/// Not part of the stable interface.
namespace detail {
class UntypedStream {
 public:
  virtual ~UntypedStream() = default;
  virtual bool pull(Frame& frame, std::any& result) = 0;
  virtual void stop() = 0;
};
}  // namespace detail

/// A task running over inputs in the background, a bounded way ahead of its reader. Destroying it
/// stops the work.
template <class Result>
class ResultStream {
 public:
  explicit ResultStream(std::unique_ptr<detail::UntypedStream> stream)
      : stream_(std::move(stream)) {}

  /// Waits for the next frame in input order, and returns nothing after the last. A bad input is a
  /// frame with an `error`; only what ends the whole run, such as a failed GPU, is thrown.
  std::optional<FrameResult<Result>> next() {
    FrameResult<Result> item{};
    std::any result;
    if (!stream_->pull(item, result)) return std::nullopt;
    if (result.has_value()) item.result = std::any_cast<Result>(std::move(result));
    return item;
  }

  /// Ends the stream early. Any thread may call it, even while another waits in next().
  void close() { stream_->stop(); }

 private:
  std::unique_ptr<detail::UntypedStream> stream_;
};

/// Detects in each of `inputs`: images, videos, folders, glob patterns, .txt lists of those, or "-"
/// for the standard input. Batches have the detector's Options::max_batch.
ResultStream<Result> stream(const Predictor& predictor, std::vector<std::string> inputs,
                            const StreamOptions& options = {});
ResultStream<Detections> stream(const Detector& detector, std::vector<std::string> inputs,
                                const StreamOptions& options = {});

}  // namespace foveal
