#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/ops/batch_rules.h"

namespace foveal {

/// Follows a batch's rows through a specialized graph, by asking free_axis() about each node.
/// rebatch() asks the same questions to give a batch to a graph that has none.
class BatchTracker {
 public:
  /// `rows` is at least 2, so that the batch cannot be mistaken for any other axis of size 1.
  BatchTracker(const Graph& graph, const std::vector<bool>& batched, std::int64_t rows);

  /// Takes the nodes in order. False unless each element that the node writes provably comes from
  /// one row, in the same way for every row.
  bool follow(const Node& node);
  /// The value's first axis is the batch.
  bool leads(ValueId id) const;

 private:
  /// An element belongs to row `index[axis] / inner % rows`.
  struct Place {
    int axis = 0;
    std::int64_t inner = 1;
    friend bool operator==(const Place&, const Place&) = default;
  };

  bool has_rows(ValueId id) const { return id != kNoValue && strides_[id] != 0; }
  const Shape& shape(ValueId id) const { return graph_[id].shape.value(); }
  int rank(ValueId id) const { return static_cast<int>(shape(id).size()); }
  std::optional<Place> place_of(ValueId id) const;
  /// A value without rows offers the same elements to every row at `place`.
  bool repeats(ValueId id, Place place) const;
  /// The node takes its inputs' rows to `place` in its outputs.
  bool carries(const Node& node, Place place) const;

  const Graph& graph_;
  Uses uses_;
  std::int64_t rows_;
  /// Element `i` of a value belongs to row `i / stride % rows`, which no Reshape changes. 0 for a
  /// value that does not depend on the rows.
  std::vector<std::int64_t> strides_;
};

}  // namespace foveal
