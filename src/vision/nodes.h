#pragma once

#include <cstddef>

#include "graph/graph.h"
#include "vision/image_math.h"

namespace foveal::vision {

/// An empty uint8 tensor [rows, height, width, 0]. Its shape tells operators the size of the
/// network's input: as a constant it fixes that size, and as a graph input it lets one program take
/// every size.
Tensor canvas_tensor(std::int64_t rows, Size size);
/// Throws InvalidInput unless `shape` is a canvas tensor's.
Size canvas_size(const Shape& shape);

/// The rows of an image table. Throws InvalidInput unless `table` is one.
std::int64_t table_rows(const Value& table);
/// From a table on the host.
ImageRow table_row(const Tensor& table, std::size_t index);

}  // namespace foveal::vision
