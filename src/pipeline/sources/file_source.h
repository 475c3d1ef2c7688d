#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "pipeline/inputs.h"
#include "pipeline/source.h"

namespace foveal::pipeline {

/// Called in order for each input; SourceFrame::input counts these calls. Returns the first frame
/// that is wanted, or nothing to leave the input out.
using Selector = std::function<std::optional<std::int64_t>(const Input&)>;

/// The images and video frames of files, folders, patterns, lists and the standard input, in order.
/// Of a video it takes the frames whose numbers are multiples of `stride`.
OpenSource file_source(std::vector<std::string> inputs, Selector select = {}, int stride = 1);

}  // namespace foveal::pipeline
