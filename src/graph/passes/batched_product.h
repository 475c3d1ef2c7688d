#pragma once

#include <array>
#include <optional>
#include <string>

#include "graph/editor.h"

namespace foveal {

/// A MatMul, or an Einsum that is one but for the order of its axes. As in Einsum, a letter names
/// each axis.
struct BatchedProduct {
  std::array<ValueId, 2> inputs;
  /// The axes of each input, and of the result.
  std::array<std::string, 2> terms;
  std::string result;
  /// The axes that all three have, of which there is at least one.
  std::string batch;
  /// For each input, the axis that only it shares with the result.
  std::array<char, 2> free;
  /// The axis that is summed over.
  char depth;

  /// Nothing unless the node is such a product of sized values.
  static std::optional<BatchedProduct> of(const Editor& editor, const Node& node);
};

/// The perm that turns axes named `from` into the order `to`.
Shape perm_between(const std::string& from, const std::string& to);

}  // namespace foveal
