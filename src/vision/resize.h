#pragma once

#include <cstdint>
#include <functional>

#include "vision/image_math.h"
#include "vision/preprocess.h"

namespace foveal::vision {

/// Takes line `y` of the canvas, as wide as the target and valid only during the call.
using LineSink = std::function<void(int y, const std::uint8_t* line, PixelBytes bytes)>;

/// Makes the target of a row that is not blank, from the top, on the host.
void resize(const ImageRow& row, Filter filter, const LineSink& sink);

}  // namespace foveal::vision
