#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "tasks/reading/evidence.h"
#include "tasks/reading/table.h"

/// What the probe picture's results show. They can always rule a meaning out. They prove one only
/// if there are many rows, or if the model finds the sign: it may know other things, have random
/// weights, or give no rows at all.
namespace foveal::reading {

/// A table's numbers for the probe picture. With no rows, nothing is ruled out.
class Observation {
 public:
  Observation() = default;
  /// The picture is fed as the built-in `recipe` says.
  Observation(Evidence& evidence, const Table& table, std::string_view recipe);

  std::int64_t rows() const { return rows_; }
  float at(std::int64_t row, int column) const;

  // These pass over what is not finite, which a real run reports.
  bool are_probabilities(int first, int count) const;
  bool are_whole(int column) const;
  /// The largest magnitude.
  float peak(int first, int count) const;
  /// As a sigmoid's logits are, since most boxes are of nothing.
  bool are_mostly_negative(int first, int count) const;
  /// The column that takes most of a softmax in most rows, counted from `first`: the background.
  std::optional<int> dominant_column(int first, int count, bool are_logits) const;
  /// The row with the highest number in these columns, or -1.
  std::int64_t best_row(int first, int count) const;

 private:
  template <class Test>
  bool all_of(int first, int count, Test test) const;

  const float* values_ = nullptr;
  std::int64_t rows_ = 0;
  std::int64_t row_step_ = 0;
  std::int64_t column_step_ = 0;
};

/// What four observed columns may be, as a box.
struct ObservedBoxes {
  /// `best_row` has the highest score, or is -1.
  ObservedBoxes(const Observation& seen, int first, std::int64_t best_row, vision::Size canvas);

  /// Those that are not ruled out, of "corners", "centre" and "corner_size".
  std::vector<std::string_view> codings;
  /// Unset if there are no boxes.
  std::optional<bool> are_fractions;
  /// Set only if the best box is the sign's, which proves the coding too.
  std::optional<bool> is_y_first;

  bool allows(std::string_view coding) const;
};

}  // namespace foveal::reading
