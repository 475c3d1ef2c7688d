#include "tasks/boxes.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "formats/box_table.h"
#include "foveal/engine.h"

namespace foveal {

Tensor box_rows(const Tensor& boxes) {
  const Shape& shape = boxes.shape();
  if (boxes.size() == 0 && shape.size() <= 2 && shape[0] == 0) return Tensor(DType::f32, {0, 4});
  const std::int64_t columns = shape.size() == 1 || shape.size() == 2 ? shape.back() : 0;
  if (columns == 5 || columns == 7 || columns == 9) {
    fail<Unsupported>(
        "the boxes have {} columns, which BoxMOT takes for oriented boxes; those are not "
        "supported. If they start with x1, y1, x2, y2, pass those four columns",
        columns);
  }
  if (columns != 4 && columns != 6 && columns != 8) {
    fail("the boxes have the shape {}, expected [n,4], [n,6] or [n,8]", shape_text(shape));
  }
  return boxes.reshaped({shape.size() == 1 ? 1 : shape[0], columns});
}

std::vector<Box> boxes_in(const Tensor& rows) {
  const auto values =
      to_vector<float>(rows.device().is_cuda() ? copy_to(rows, Device::cpu()) : rows);
  std::vector<Box> boxes;
  for (std::size_t at = 0; at < values.size(); at += rows.shape()[1]) {
    boxes.push_back({values[at], values[at + 1], values[at + 2], values[at + 3]});
  }
  return boxes;
}

void refuse_fractions(std::span<const Box> boxes) {
  const auto has_decimals = [](const Box& box) {
    return box.x2 != std::floor(box.x2) || box.y2 != std::floor(box.y2);
  };
  const auto is_padding = [](const Box& box) { return box.x2 == 0 && box.y2 == 0; };
  const auto is_tiny = [&](const Box& box) { return is_in_fractions(box) || is_padding(box); };
  if (std::ranges::all_of(boxes, is_tiny) && std::ranges::any_of(boxes, has_decimals)) {
    fail("the boxes are in fractions of the image: expected pixels");
  }
}

}  // namespace foveal
