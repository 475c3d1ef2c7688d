#include "vision/fields.h"

#include <algorithm>

#include "core/error.h"
#include "core/shape.h"

namespace foveal::vision {

HeadShape::HeadShape(const Shape& boxes, std::int64_t image_count, bool has_columns_first)
    : images(image_count), rows(0), columns_first(has_columns_first) {
  if (boxes.size() < 2) fail("a tensor of shape {} holds no boxes", shape_text(boxes));
  const std::int64_t columns = columns_first ? boxes[1] : boxes.back();
  if (images * columns != 0) rows = element_count(boxes) / (images * columns);
}

std::int64_t HeadShape::check(const Value& value, Field field, std::int64_t count,
                              std::string_view role) const {
  const Shape shape = value.shape.value_or(Shape{});
  const std::int64_t elements = element_count(shape);
  const std::int64_t needed = field.column < 0 ? -field.column : field.column + count;
  if (images * rows == 0 && elements == 0) return needed;
  const std::int64_t columns = images * rows == 0 ? 0 : columns_in(elements);
  std::int64_t on_axes = columns_first && shape.size() > 1 ? shape[1] : 1;
  for (std::size_t axis = shape.size(); !columns_first && axis > 1 && on_axes < columns;) {
    on_axes *= shape[--axis];
  }
  if (columns < needed || columns * images * rows != elements ||
      (columns > 1 && on_axes != columns)) {
    fail("output \"{}\" is {}, which does not hold the {} of {} boxes in {} or more columns",
         value.name, shape_text(shape), role, rows, needed);
  }
  return columns;
}

Columns HeadShape::read(const Tensor& floats, Field field, std::int64_t image) const {
  if (field.tensor == kNoValue || rows == 0) return {};
  const std::int64_t columns = columns_in(static_cast<std::int64_t>(floats.size()));
  const float* data = floats.values<const float>().data() + image * rows * columns;
  if (columns_first) return {data + field.first_of(columns) * rows, 1, rows};
  return {data + field.first_of(columns), columns, 1};
}

}  // namespace foveal::vision
