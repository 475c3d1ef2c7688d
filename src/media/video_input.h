#pragma once

#include <stop_token>
#include <string>

#include "core/descriptor.h"
#include "media/ffmpeg.h"
#include "media/file_type.h"
#include "media/video.h"

namespace foveal::media {

/// How an ffmpeg process gets at a video, and at nothing else.
struct VideoInput {
  /// Copies a pipe to a temporary file if its format needs seeking.
  VideoInput(const EncodedVideo& source, const std::stop_token& stop);

  /// Whether it may be a raw stream, which can begin anywhere or be several streams in a row.
  bool may_be_spliced() const {
    return container == Container::transport_stream || container == Container::mpeg ||
           container == Container::unknown;
  }

  Container container;
  /// The process's standard input. If there is none, the caller feeds it through a pipe.
  Descriptor file;
  /// Up to and including "-i URL".
  Arguments arguments;
  /// The specifier of the stream to decode.
  std::string stream = "0:V:0";
};

}  // namespace foveal::media
