#include "media/video.h"

#include <sys/socket.h>

#include <csignal>
#include <exception>
#include <string_view>
#include <thread>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "media/codecs.h"
#include "media/container_check.h"
#include "media/ffmpeg.h"
#include "media/video_input.h"

namespace foveal::media {
namespace {

void append(Arguments& arguments, const Arguments& more) {
  arguments.insert(arguments.end(), more.begin(), more.end());
}

/// Gives every frame that FFmpeg can make, with any damage concealed.
class FrameDecoder {
 public:
  FrameDecoder(const VideoInput& input, int standard_input)
      : process_(Ffmpeg::get().start(arguments(input),
                                     {standard_input, pixels_.theirs.get(), log_.file.get(),
                                      rows_.theirs.get(), columns_.theirs.get()})) {
    for (Pipe* pipe : {&pixels_, &rows_, &columns_}) pipe->theirs = Descriptor();
  }

  std::optional<VideoFrame> next(const std::stop_token& stop) {
    const std::optional<Packet> row = next_packet(rows_, stop);
    const std::optional<Packet> column = next_packet(columns_, stop);
    if (!row || !column) return std::nullopt;
    VideoFrame frame{new_image(row->size / 3, column->size / 3), std::nullopt, pixel_aspect_};
    if (row->pts) frame.time = static_cast<double>(*row->pts) / 1e6;
    const std::size_t bytes = frame.image.row_bytes() * frame.image.height;
    if (!pixels_.receive({reinterpret_cast<char*>(pixels_of(frame.image)), bytes}, stop)) return {};
    return frame;
  }

  /// After the last frame.
  int wait() { return process_.wait(); }
  std::string message() const { return first_message(log_); }

 private:
  /// Of FFmpeg's outputs only rawvideo lets the size change, but it has no header to give the size.
  /// So each frame's first row and first column also go to `framecrc`, which prints their lengths
  /// in bytes and the frame's time.
  static Arguments arguments(const VideoInput& input) {
    Arguments words = {"-max_error_rate", "1"};
    append(words, input.arguments);
    append(words, {"-filter_complex", fmt::format("[{}]format=rgb24,split=3[a][b][pixels];"
                                                  "[a]crop=iw:1:0:0[row];[b]crop=1:ih:0:0[column]",
                                                  input.stream)});
    const auto output = [&](const char* label, const Arguments& muxer) {
      append(words, {"-map", label, Ffmpeg::get().frame_sync, "passthrough", "-noautoscale",
                     "-enc_time_base", "1:1000000", "-c:v", "rawvideo", "-threads", "1",
                     "-flush_packets", "1"});
      append(words, muxer);
    };
    output("[row]", {"-f", "framecrc", "pipe:3"});
    output("[column]", {"-f", "framecrc", "pipe:4"});
    // Renumbered, or the muxer would log an error for each timestamp that repeats.
    output("[pixels]", {"-bsf:v", "setts=ts=N", "-f", "rawvideo", "pipe:1"});
    return words;
  }

  std::optional<Packet> next_packet(Pipe& pipe, const std::stop_token& stop) {
    constexpr std::string_view kAspect = "#sar 0: ";
    while (const std::optional<std::string> line = pipe.receive_line(stop)) {
      if (const std::optional<Packet> packet = parse_packet(*line)) return packet;
      if (!line->starts_with(kAspect)) continue;
      if (const double ratio = parse_ratio(line->substr(kAspect.size())); ratio > 0) {
        pixel_aspect_ = ratio;
      }
    }
    return std::nullopt;
  }

  Pipe pixels_;
  Pipe rows_;
  Pipe columns_;
  CapturedOutput log_;
  Process process_;
  double pixel_aspect_ = 1;
};

/// Decodes the video a second time, strictly. Only then does FFmpeg's exit status show damage, but
/// it then also drops frames or stops, so FrameDecoder cannot do both jobs.
class StrictDecoder {
 public:
  struct Report {
    /// Nothing if there is no video stream.
    std::optional<Packet> first_packet;
    std::int64_t frames = 0;
    bool succeeded = false;
  };

  StrictDecoder(const VideoInput& input, int standard_input)
      : process_(Ffmpeg::get().start(arguments(input), {standard_input, progress_.theirs.get(),
                                                        log_.file.get(), packets_.file.get()})) {
    progress_.theirs = Descriptor();
  }

  /// Waits for the end.
  Report finish(const std::stop_token& stop) {
    Report report;
    while (const std::optional<std::string> line = progress_.receive_line(stop)) {
      if (!line->starts_with("frame=")) continue;
      report.frames = leading_number<std::int64_t>(line->substr(6)).value_or(0);
    }
    if (stop.stop_requested()) return report;
    const int status = process_.wait();
    // Any other end is a failure: -xerror can pass on an error of -1 as 255, or even abort.
    if (status == -SIGKILL) fail_killed();
    report.succeeded = status == 0;
    const std::string packets = packets_.text();
    for (const Line& line : lines_of(packets)) {
      if (!report.first_packet) report.first_packet = parse_packet(line.text);
    }
    return report;
  }

  std::string message() const { return first_message(log_); }

 private:
  static Arguments arguments(const VideoInput& input) {
    // The progress report is wanted only at the end, and the pixels not at all.
    Arguments words = {"-progress",           "pipe:1", "-stats_period", "1000000",
                       "-max_error_rate",     "0",      "-err_detect:v", "explode",
                       "-skip_loop_filter:v", "all"};
    // -xerror also fails on packets that the demuxer flags as corrupt, and it flags intact ones
    // where two MPEG streams were joined.
    if (!input.may_be_spliced()) words.emplace_back("-xerror");
    // With frame threads, FFmpeg 9.0 retries an error in the last frames without end.
    if (input.may_be_spliced()) append(words, {"-thread_type:v", "slice"});
    append(words, input.arguments);
    append(words, {"-map", input.stream, Ffmpeg::get().frame_sync, "passthrough", "-noautoscale",
                   "-enc_time_base", "1:1000000", "-bsf:v", "setts=ts=N", "-f", "null", "-"});
    append(words, {"-map", input.stream, "-c", "copy", "-copyinkf", "-frames:v", "1",
                   "-flush_packets", "1", "-f", "framecrc", "pipe:3"});
    return words;
  }

  Pipe progress_;
  CapturedOutput log_;
  CapturedOutput packets_;
  Process process_;
};

}  // namespace

class VideoReader::State {
 public:
  State(EncodedVideo source, std::stop_token stop)
      : stop_(std::move(stop)),
        input_(source, stop_),
        container_(source.start),
        decoder_(input_, (input_.file ? input_.file : to_decoder_.theirs).get()),
        strict_(input_, (input_.file ? input_.file : to_strict_.theirs).get()) {
    for (Pipe* pipe : {&to_decoder_, &to_strict_}) pipe->theirs = Descriptor();
    if (input_.file) return;
    feeder_ = std::jthread(
        [this, source = std::move(source)](const std::stop_token& done) { feed(source, done); });
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  // Frees a feeder that waits for a process to read.
  ~State() { end_feed(); }

  std::optional<VideoFrame> next() {
    std::optional<VideoFrame> frame = decoder_.next(stop_);
    if (frame) {
      ++frames_;
    } else if (!stop_.stop_requested()) {
      finish();
    }
    return frame;
  }

 private:
  void feed(const EncodedVideo& source, const std::stop_token& done) {
    try {
      for (std::string piece = source.start; !piece.empty(); piece = source.rest(done)) {
        container_.feed(piece);
        // The strict decoder may have ended at a fault.
        to_strict_.send(piece);
        if (!to_decoder_.send(piece)) break;
      }
    } catch (const std::exception&) {
      feed_failure_ = std::current_exception();
    }
    end_feed();
  }

  void end_feed() const {
    for (const Pipe* pipe : {&to_decoder_, &to_strict_}) ::shutdown(pipe->ours.get(), SHUT_WR);
  }

  bool is_whole(const StrictDecoder::Report& strict) const {
    // A stream that is joined between key frames is whole, though its start does not decode. If
    // the first key frame is far off, FFmpeg cannot even copy a packet.
    if (!strict.first_packet) return strict.succeeded || input_.may_be_spliced();
    return strict.first_packet->is_key ? strict.succeeded : strict.frames >= frames_;
  }

  void finish() {
    const int status = decoder_.wait();
    const bool decoded = status == 0;
    // A header that FFmpeg refuses can give 255 too.
    if (was_killed(status) && (status != 255 || frames_ > 0)) fail_killed();
    feeder_ = {};
    if (feed_failure_) std::rethrow_exception(feed_failure_);
    if (input_.file) container_.read(input_.file.get(), stop_);
    const StrictDecoder::Report strict = strict_.finish(stop_);
    if (stop_.stop_requested()) return;

    const std::int64_t packet_bytes = strict.first_packet ? strict.first_packet->size : 0;
    // If FFmpeg gave up on a pipe, the rest was not read, and would seem to be missing.
    std::string fault = decoded || input_.file ? container_.fault(packet_bytes) : "";
    if (fault.empty() && frames_ == 0 && !strict.first_packet) {
      log(LogLevel::debug, "ffmpeg: {}", decoder_.message());
      throw NoVideo("holds no image or video that can be decoded");
    }
    if (fault.empty() && (!decoded || frames_ == 0)) fault = decoder_.message();
    if (fault.empty() && !is_whole(strict)) fault = strict_.message();
    if (!fault.empty()) fail("video is damaged ({} frames were read): {}", frames_, fault);
  }

  std::stop_token stop_;
  VideoInput input_;
  ContainerCheck container_;
  Pipe to_decoder_;
  Pipe to_strict_;
  FrameDecoder decoder_;
  StrictDecoder strict_;
  std::int64_t frames_ = 0;
  std::exception_ptr feed_failure_;
  std::jthread feeder_;
};

VideoReader::VideoReader(EncodedVideo source, std::stop_token stop)
    : state_(std::make_unique<State>(std::move(source), std::move(stop))) {}

VideoReader::~VideoReader() = default;

std::optional<VideoFrame> VideoReader::next() { return state_->next(); }

}  // namespace foveal::media
