#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "tasks/reading/formula.h"

namespace foveal::reading {

class Evidence;

/// What the graph shows a column to hold.
enum class Role : std::uint8_t {
  unknown,
  constant,
  probability,  ///< It lies from 0 to 1, whatever the layers give.
  raw,          ///< One or two layers' results, scaled and added: a logit or an offset.
  computed,     ///< Any other function of layers, such as a box's side.
  class_id,
  row_id,    ///< The index of an image or a box.
  position,  ///< One of `count` places, which may be classes or boxes.
};

struct TracedColumn {
  Formula formula;
  Role role = Role::unknown;
  std::int64_t count = 0;

  /// The first of its layers' elements, or null.
  const Term* layer() const;
  bool has_same_layer(const TracedColumn& other) const;
  bool is_from_layers() const { return role == Role::raw || role == Role::computed; }
};

TracedColumn identify(Formula formula);

/// An output, seen as one image's rows of columns.
class Table {
 public:
  /// The columns lie along `column_axis`, or with none there is one. The rows take the other axes.
  Table(Evidence& evidence, int output, std::optional<int> column_axis);
  /// Another output, if it has a row for each of these.
  std::optional<Table> beside(int other) const;

  int output() const { return output_; }
  const std::string& name() const;
  /// -1 if the data sets it.
  std::int64_t rows() const { return rows_; }
  int width() const { return width_; }
  bool is_columns_first() const { return is_columns_first_; }
  bool has_batch() const { return has_batch_; }

  /// The column in a typical row.
  const TracedColumn& column(int index) const;
  /// The column in the row that lies `fraction` of the way down.
  Formula formula(int column, double fraction) const;

 private:
  Table(Evidence& evidence, int output, std::optional<int> column_axis, bool has_batch);

  Evidence* evidence_;
  int output_;
  std::optional<int> column_axis_;
  bool has_batch_;
  /// The output's shape, with the batch and the columns at 1.
  Shape row_shape_;
  std::int64_t rows_ = 1;
  int width_ = 1;
  bool is_columns_first_ = false;
  mutable std::map<int, TracedColumn> columns_;
};

}  // namespace foveal::reading
