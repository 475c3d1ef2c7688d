#include "media/video_input.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "core/environment.h"
#include "core/error.h"
#include "core/file.h"
#include "foveal/unstable/streams.h"
#include "media/container_check.h"

namespace foveal::media {
namespace {

/// Only demuxers that read the one file, and no protocol that reaches a network.
Arguments confinement() {
  return {"-protocol_whitelist", "file,pipe", "-format_whitelist",
          fmt::to_string(fmt::join(Ffmpeg::get().demuxers, ","))};
}

/// A nameless file that holds all of a pipe.
Descriptor spool(const EncodedVideo& source, const std::stop_token& stop) {
  const std::string folder = environment("TMPDIR").value_or("/tmp");
  std::string name = folder + "/foveal-XXXXXX";
  Descriptor file(::mkostemp(name.data(), O_CLOEXEC));
  if (!file) fail_io(folder, "hold a copy of the piped video");
  ::unlink(name.c_str());
  for (std::string piece = source.start; !piece.empty(); piece = source.rest(stop)) {
    if (!write_all(file.get(), piece)) fail_io(folder, "hold a copy of the piped video");
  }
  return file;
}

}  // namespace

VideoInput::VideoInput(const EncodedVideo& source, const std::stop_token& stop)
    : container(container_of(source.start)), arguments(confinement()) {
  const std::string_view demuxer = source.demuxer;
  if (demuxer == "webp_anim" && std::ranges::count(Ffmpeg::get().demuxers, demuxer) == 0) {
    fail<IoError>("animated WebP needs a newer ffmpeg, which has the demuxer webp_anim");
  }
  if (!demuxer.empty()) arguments.insert(arguments.end(), {"-f", std::string(demuxer)});
  // Pictures in a row state no frame rate. A camera would wait for FFmpeg to study 125 of them.
  if (demuxer.ends_with("_pipe")) arguments.insert(arguments.end(), {"-probesize", "32"});
  // In an animated AVIF or HEIC file, the first stream is a still picture. The animation is the
  // stream that has a language tag.
  if (demuxer == "mov") stream = "0:V:m:language";

  std::string url = "pipe:0";
  const bool is_animation = !demuxer.empty() && !demuxer.ends_with("_pipe");
  if (!source.rest) {
    file = Descriptor(::open(source.path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file) fail_io(source.path, "open");
    // The name's ending helps FFmpeg with raw streams. The prefix keeps "http:x.mp4" a file.
    url = "file:" + source.path.string();
  } else if (is_animation || (container == Container::mp4 && !has_index_first(source.start))) {
    file = spool(source, stop);
    url = "file:/dev/stdin";
  }
  arguments.insert(arguments.end(), {"-i", url});
}

}  // namespace foveal::media

std::int64_t foveal::unstable::estimate_frames(const std::filesystem::path& video) {
  using namespace media;
  // A pipe cannot be read twice.
  if (!is_file(video)) return 0;
  try {
    Arguments words = confinement();
    words.insert(words.begin(),
                 std::filesystem::path(Ffmpeg::get().program).replace_filename("ffprobe").string());
    words.insert(words.end(), {"-select_streams", "V:0", "-show_entries",
                               "stream=avg_frame_rate:format=duration", "-of", "json",
                               "file:" + video.string()});
    const CapturedOutput nothing;
    const CapturedOutput answer;
    Process(words, {nothing.file.get(), answer.file.get(), nothing.file.get()}).wait();
    const auto facts = nlohmann::json::parse(answer.text());
    const double rate =
        parse_ratio(facts.at("streams").at(0).at("avg_frame_rate").get<std::string>());
    return std::llround(rate * std::stod(facts.at("format").at("duration").get<std::string>()));
  } catch (const std::exception&) {
    return 0;
  }
}
