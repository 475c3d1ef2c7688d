#pragma once

#include <string>
#include <vector>

#include "foveal/image.h"
#include "foveal/result.h"
#include "foveal/stream.h"

#pragma GCC visibility push(default)

namespace foveal {

/// The names that StreamOptions::format takes.
std::vector<std::string> output_formats();

/// The frame's JSON line, without a line feed, as `foveal predict` prints it.
std::string to_json(const Frame& frame, const Result& result);
/// The same without a frame's members: {"detections":[...]}.
std::string to_json(const Result& result);

/// A copy of the image with the result drawn on it, as by --draw. The copy is on the host, in BGR
/// if the image is BGR or BGRA, and otherwise in RGB.
Image draw(const Image& image, const Result& result);

}  // namespace foveal

#pragma GCC visibility pop
