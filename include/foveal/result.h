#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "foveal/tensor.h"

#pragma GCC visibility push(default)

namespace foveal {

/// What a column of a Result says about itself.
struct Column {
  /// Settles the column's type and shape, and how it is written and drawn. n is the number of rows.
  enum class Kind : std::uint8_t {
    box,            ///< float32 [n,4]: x1, y1, x2, y2 in image pixels.
    points,         ///< float32 [n,k,2]: x, y in image pixels.
    probability,    ///< float32 [n]. NaN where it is not known.
    class_id,       ///< int32 [n]: indices into Schema::labels.
    vector,         ///< float32 [n,d]. Each row has length 1, unless it is all zeros.
    number,         ///< float32 [n].
    named_numbers,  ///< float32 [n,k], with a name for each of the k in `names`.
    flag,           ///< bool [n].
    match,          ///< float32 [n,2]: the index of the nearest of `names`, and the cosine with it.
  };

  /// What C++ and Python call it, such as "boxes".
  std::string name;
  /// What one row's value is called in a JSON line, such as "box".
  std::string key;
  Kind kind = Kind::number;
  std::vector<std::string> names{};
};

/// What the results of one model have in common.
struct Schema {
  /// What the list of rows is called in a JSON line, such as "detections".
  std::string key;
  std::vector<Column> columns;
  /// Class names by id. Empty if nothing names them.
  std::vector<std::string> labels{};

  /// Null if no column has that name.
  const Column* find(std::string_view name) const;
};

/// What a model says of one image: a table with a row for each object, class or crop. Its columns
/// are tensors on the host. Copies share them.
class Result {
 public:
  /// No rows and no columns.
  Result() = default;
  /// Throws InvalidInput unless each column has its kind's type and shape, and all the same rows.
  Result(std::shared_ptr<const Schema> schema, std::vector<Tensor> columns);

  const Schema& schema() const;
  /// In the schema's order.
  const std::vector<Tensor>& columns() const { return columns_; }
  /// The number of rows.
  std::size_t size() const { return columns_.empty() ? 0 : columns_[0].shape()[0]; }

  /// Null if no column has that name.
  const Tensor* find(std::string_view name) const;
  /// Throws InvalidInput if no column has that name.
  const Tensor& operator[](std::string_view name) const;

  /// Rows `begin` to `end` (exclusive), sharing memory.
  Result rows(std::int64_t begin, std::int64_t end) const;
  /// A copy of these rows, in this order.
  Result take(std::span<const std::int64_t> rows) const;

 private:
  std::shared_ptr<const Schema> schema_;
  std::vector<Tensor> columns_;
};

}  // namespace foveal

#pragma GCC visibility pop
