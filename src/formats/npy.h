#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "foveal/tensor.h"

namespace foveal {

/// NumPy's .npy format, versions 1 to 3, in either byte order and either element order.
Tensor parse_npy(std::string_view bytes);
/// Errors name the file.
Tensor read_npy(const std::filesystem::path& path);

/// What precedes the elements. It is 128 bytes long for any shape of rank 2 or less.
std::string npy_header(DType dtype, const Shape& shape);

}  // namespace foveal
