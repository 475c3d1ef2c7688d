#include "media/video.h"

#include <sys/socket.h>

#include <charconv>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "core/environment.h"
#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "media/codecs.h"

namespace foveal::media {
namespace {

using Arguments = std::vector<std::string>;

void start(std::optional<Process>& process, Arguments arguments, const std::vector<int>& files) {
  arguments.insert(arguments.begin(),
                   {environment("FOVEAL_FFMPEG").value_or("ffmpeg"), "-nostdin", "-hide_banner"});
  try {
    process.emplace(arguments, files);
  } catch (const IoError& error) {
    fail<IoError>("video needs ffmpeg; install it or set FOVEAL_FFMPEG ({})", error.what());
  }
}

/// What ffmpeg prints when it is given nothing to write.
std::string ask(Arguments arguments) {
  const Capture nothing;
  const Capture answer;
  std::optional<Process> process;
  start(process, std::move(arguments), {nothing.file.get(), answer.file.get(), answer.file.get()});
  process->wait();
  return answer.text();
}

/// FFmpeg 5.1 renamed the option, and later versions dropped the old name.
const char* frame_sync_option() {
  static const bool old =
      ask({"-fps_mode", "passthrough"}).find("Unrecognized") != std::string::npos;
  return old ? "-vsync" : "-fps_mode";
}

/// The prefix keeps a name such as "http:x.mp4" a file, and the list keeps the file from naming a
/// network address.
Arguments input_arguments(const std::filesystem::path& path, bool piped) {
  return {"-protocol_whitelist", "file,pipe", "-i", piped ? "pipe:0" : "file:" + path.string()};
}

/// The first complaint, without the "[h264 @ 0x55d0]" in front.
std::string reason(const Capture& errors) {
  const std::string text = errors.text();
  const std::vector<Line> lines = lines_of(text);
  std::string_view line = lines.empty() ? "ffmpeg ended without saying why" : lines[0].text;
  while (line.starts_with('[') && line.find("] ") != std::string_view::npos) {
    line.remove_prefix(line.find("] ") + 2);
  }
  return printable(line);
}

template <class T>
std::optional<T> leading_number(std::string_view text) {
  T value{};
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value);
  return result.ec == std::errc() ? std::optional(value) : std::nullopt;
}

std::string_view after(std::string_view text, std::string_view mark) {
  const std::size_t at = text.find(mark);
  return at == std::string_view::npos ? std::string_view() : text.substr(at + mark.size());
}

}  // namespace

VideoReader::VideoReader(const std::filesystem::path& path, Feed feed, std::stop_token stop)
    : stop_(std::move(stop)) {
  // The filters print each frame's time in microseconds on descriptor 3, then renumber the frames
  // so that close times cannot collide. PPM carries each frame's size.
  const char* filters =
      "settb=1/1000000,metadata=mode=add:key=foveal:value=1,"
      "metadata=mode=print:key=foveal:direct=1:file='pipe\\:3',setpts=N/TB";
  Arguments arguments = input_arguments(path, feed != nullptr);
  arguments.insert(arguments.end(), {"-loglevel", "error", "-map", "0:V:0", frame_sync_option(),
                                     "passthrough", "-vf", filters, "-pix_fmt", "rgb24", "-c:v",
                                     "ppm", "-f", "image2pipe", "-flush_packets", "1", "pipe:1"});
  start(process_, arguments,
        {input_.theirs.get(), frames_.theirs.get(), errors_.file.get(), times_.theirs.get()});
  for (Pipe* pipe : {&input_, &frames_, &times_}) pipe->theirs = Descriptor();
  if (!feed) return;
  feeder_ = std::jthread([this, feed = std::move(feed)](const std::stop_token& done) {
    try {
      for (std::string piece; !(piece = feed(done)).empty() && input_.send(piece);) {
      }
    } catch (const std::exception& error) {
      log(LogLevel::warning, "{}", error.what());
    }
    ::shutdown(input_.ours.get(), SHUT_WR);
  });
}

// The process goes first, which frees a feeder that waits for it to read.
VideoReader::~VideoReader() { process_.reset(); }

std::optional<std::string> VideoReader::read_line(const Pipe& pipe) const {
  std::string line;
  for (char letter = 0; pipe.receive({&letter, 1}, stop_); line += letter) {
    if (letter == '\n') return line;
  }
  return std::nullopt;
}

std::optional<double> VideoReader::read_time() const {
  while (const auto line = read_line(times_)) {
    if (!line->starts_with("frame:")) continue;
    const auto microseconds = leading_number<double>(after(*line, " pts:"));
    return microseconds ? std::optional(*microseconds / 1e6) : std::nullopt;
  }
  return std::nullopt;
}

std::optional<VideoFrame> VideoReader::next() {
  const auto magic = read_line(frames_);
  const auto size = read_line(frames_);
  if (magic && size && read_line(frames_)) {
    const Image image = new_image(leading_number<int>(*size).value_or(0),
                                  leading_number<int>(after(*size, " ")).value_or(0));
    const std::size_t bytes = image.row_bytes() * image.height;
    if (frames_.receive({reinterpret_cast<char*>(pixels_of(image)), bytes}, stop_)) {
      ++count_;
      return VideoFrame{image, read_time()};
    }
  }
  if (!stop_.stop_requested()) finish();
  return std::nullopt;
}

void VideoReader::finish() {
  // ffmpeg conceals damage and still exits with 0, so any complaint counts.
  if (!process_->wait() || !errors_.text().empty()) {
    fail("video is damaged ({} frames were read): {}", count_, reason(errors_));
  }
  if (count_ == 0) fail("video has no frames");
}

VideoWriter::VideoWriter(const std::filesystem::path& path, int width, int height,
                         double frame_rate) {
  // Players want 4:2:0, which needs even sides. -q:v serves builds that lack an H.264 encoder.
  start(process_,
        {"-loglevel",
         "error",
         "-f",
         "rawvideo",
         "-pixel_format",
         "rgb24",
         "-video_size",
         fmt::format("{}x{}", width, height),
         "-framerate",
         fmt::to_string(frame_rate),
         "-i",
         "pipe:0",
         "-vf",
         "pad=ceil(iw/2)*2:ceil(ih/2)*2",
         "-pix_fmt",
         "yuv420p",
         "-colorspace",
         "smpte170m",
         "-q:v",
         "3",
         "-f",
         "mp4",
         "-y",
         "file:" + path.string()},
        {frames_.theirs.get(), errors_.file.get(), errors_.file.get()});
  frames_.theirs = Descriptor();
}

void VideoWriter::write(const Image& frame) {
  const std::size_t bytes = frame.row_bytes() * frame.height;
  if (frames_.send({reinterpret_cast<const char*>(frame.data), bytes})) return;
  process_->wait();
  fail<IoError>("cannot write: {}", reason(errors_));
}

void VideoWriter::finish() {
  frames_.ours = Descriptor();
  if (!process_->wait() || !errors_.text().empty()) {
    fail<IoError>("cannot write: {}", reason(errors_));
  }
}

VideoInfo video_info(const std::filesystem::path& path) {
  const std::string text = ask(input_arguments(path, false));
  VideoInfo info;
  // "  Duration: 00:00:12.10, ..." and "  Stream #0:0: Video: h264, ..., 29.97 fps, ..."
  std::string_view clock = after(text, "\n  Duration: ");
  for (int part = 0; part < 3; ++part, clock = after(clock, ":")) {
    const auto value = leading_number<double>(clock);
    if (!value) break;
    info.seconds = info.seconds * 60 + *value;
  }
  std::string_view stream = after(text, ": Video: ");
  stream = stream.substr(0, stream.find('\n'));
  for (const char* unit : {" tbr", " fps"}) {
    const std::size_t end = stream.find(unit);
    if (end == std::string_view::npos || end == 0) continue;
    info.frame_rate =
        leading_number<double>(stream.substr(stream.rfind(' ', end - 1) + 1)).value_or(0);
  }
  return info;
}

}  // namespace foveal::media
