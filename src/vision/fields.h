#pragma once

#include <cstdint>
#include <string_view>

#include "graph/graph.h"
#include "vision/candidates.h"

/// How operators find one thing, such as the boxes or the keypoints, in a detector's outputs.
namespace foveal::vision {

/// Where a head keeps one thing. Several fields may lie in one tensor.
struct Field {
  ValueId tensor = kNoValue;
  /// A negative one counts from the end.
  int column = 0;

  std::int64_t first_of(std::int64_t columns) const {
    return column < 0 ? columns + column : column;
  }
};

/// Every tensor of a head is read in place as [images, rows, columns]. The batch axis may be
/// missing if there is one image, and the last axis if there is one column. The rows may span
/// several axes, and so may columns that come last.
struct HeadShape {
  /// From the tensor that has the boxes.
  HeadShape(const Shape& boxes, std::int64_t image_count, bool has_columns_first);

  std::int64_t images;
  std::int64_t rows;
  /// The tensors are [images, columns, rows].
  bool columns_first;

  /// Checks that `value` has `count` columns at `field`, and returns how many it has in all.
  std::int64_t check(const Value& value, Field field, std::int64_t count,
                     std::string_view role) const;

  /// For a head that has rows.
  std::int64_t columns_in(std::int64_t elements) const { return elements / (images * rows); }
  /// One image's part of a float32 tensor on the host. Null if the field has no tensor.
  Columns read(const Tensor& floats, Field field, std::int64_t image) const;
};

}  // namespace foveal::vision
