#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/editor.h"
#include "graph/ops/shape_rules.h"

namespace foveal {

/// The node gives its first input's elements in the same order, as Reshape does, or a Slice of all
/// of them. It is false unless both are sized.
bool only_reshapes(const Editor& editor, const Node& node);
/// Likewise, or it is a Transpose.
bool only_rearranges(const Editor& editor, const Node& node);

/// A Transpose's `perm`, with its default.
Shape perm_of(const Editor& editor, const Node& transpose);

/// What output `id` of a Slice, a Split or a Gather of one index takes from each axis of the input.
/// Empty for any other node, or unless all that is known.
std::vector<SliceAxis> cuts_of(const Editor& editor, const Node& node, ValueId id);

/// Reshapes and Transposes in a row, in a specialized graph, and what they do together.
///
/// Reshapes cut the source's axes into factors, and Transposes reorder those. For [2, 6] reshaped
/// to [2, 2, 3] and transposed by (1, 0, 2), the factors are {2, 3}, {2, 6} and {3, 1}.
struct ViewChain {
  struct Factor {
    std::int64_t size;
    /// In the source, if that were row-major.
    std::int64_t stride;

    bool operator==(const Factor& other) const = default;
  };
  using Factors = std::vector<Factor>;

  ValueId source = kNoValue;
  /// Each but the last has the next as its only reader.
  std::vector<Node> nodes;
  /// Of the source and of the result.
  Shape from;
  Shape to;
  /// In the result's order, without those of size 1.
  Factors factors;

  /// The longest chain that makes `id`. It may have no nodes.
  static ViewChain of(const Editor& editor, ValueId id);
  /// The longest chain that ends in `last`, which only rearranges.
  static ViewChain ending_in(const Editor& editor, const Node& last);

  /// It is one Reshape, in effect.
  bool keeps_order() const;
  /// The factors of each axis of the result, unless an axis ends in the middle of one.
  std::optional<std::vector<Factors>> factors_by_axis() const;

  /// Adds the chain's own nodes, for another value of the source's shape.
  ValueId replay(Editor& editor, ValueId id) const;
  /// Adds at most a Reshape, a Transpose and a Reshape that do the same.
  ValueId apply(Editor& editor, ValueId id) const;
  /// For a value that broadcasts to the result, one that broadcasts to the source in the same way.
  /// kNoValue if that would have to be larger.
  ValueId undo(Editor& editor, ValueId id) const;
};

/// The node only rearranges, and no longer chain passes through it.
bool ends_view_chain(Editor& editor, const Node& node);

}  // namespace foveal
