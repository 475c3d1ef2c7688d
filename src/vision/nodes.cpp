#include "vision/nodes.h"

#include <cstring>

#include "core/error.h"
#include "core/shape.h"

namespace foveal::vision {

Tensor canvas_tensor(std::int64_t rows, Size size) {
  return Tensor::wrap(nullptr, DType::u8, {rows, size.height, size.width, 0});
}

Size canvas_size(const Shape& shape) {
  if (shape.size() != 4 || shape[1] <= 0 || shape[2] <= 0 || shape[3] != 0) {
    fail("a canvas has the shape [rows,height,width,0], not {}", shape_text(shape));
  }
  return {static_cast<int>(shape[2]), static_cast<int>(shape[1])};
}

std::int64_t table_rows(const Value& table) {
  const Shape shape = table.shape.value_or(Shape{});
  if (table.dtype != DType::i32 || shape.size() != 2 || shape[1] != kImageRowWords) {
    fail("an image table is int32 [rows,{}], not {}", kImageRowWords, shape_text(shape));
  }
  return shape[0];
}

ImageRow table_row(const Tensor& table, std::size_t index) {
  ImageRow row{};
  std::memcpy(&row, static_cast<const std::byte*>(table.data()) + index * sizeof row, sizeof row);
  return row;
}

std::vector<Detection> detections_in(const Tensor& output) {
  Detection first{};
  std::memcpy(&first, output.data(), sizeof first);
  std::vector<Detection> found(first.count);
  if (!found.empty()) std::memcpy(found.data(), output.data(), found.size() * sizeof first);
  return found;
}

}  // namespace foveal::vision
