#pragma once

#include <string_view>

#include "foveal/image.h"

#pragma GCC visibility push(default)

namespace foveal {

/// A host image in RGB, turned upright as its file's EXIF block says.
Image apply_exif_orientation(const Image& stored, std::string_view block);

}  // namespace foveal

#pragma GCC visibility pop
