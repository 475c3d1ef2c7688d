#pragma once

#include <cstddef>
#include <vector>

#include "graph/graph.h"
#include "vision/decode_math.h"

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
/// The rows that are in use, from one image's part of Detect's output on the host.
std::vector<Detection> detections_in(const Tensor& output);

}  // namespace foveal::vision
