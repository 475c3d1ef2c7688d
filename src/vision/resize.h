#pragma once

#include <cstdint>
#include <functional>

#include "vision/image_math.h"
#include "vision/preprocess.h"

namespace foveal::vision {

/// Takes line `y` of the canvas, as wide as the part and valid only during the call.
using LineSink = std::function<void(int y, const std::uint8_t* line, PixelBytes bytes)>;

/// Makes a part of the target of a row that is not blank, from the top, on the host. `part` is in
/// the canvas's pixels.
void resize(const ImageRow& row, Rect part, Filter filter, const LineSink& sink);

}  // namespace foveal::vision
