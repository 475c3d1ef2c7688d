#pragma once

#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

#include "core/shape.h"
#include "graph/ops/op_info.h"

namespace foveal::batch {

using Result = std::optional<FreeAxis>;

/// What a batch rule is asked: whether `axis` of the node's outputs is free.
struct Query {
  const Node& node;
  std::vector<const Value*> inputs;
  /// Of the first output, and its size along `axis`.
  int rank;
  int axis;
  std::int64_t size;

  /// An input that is left out counts as a scalar.
  Shape shape_of(std::size_t input) const {
    return operand(inputs, input) == nullptr ? Shape{} : inputs[input]->shape.value();
  }
  int rank_of(std::size_t input) const { return static_cast<int>(shape_of(input).size()); }
  /// The axis of an input that broadcasting lines up with `axis`, or kShared if it has none.
  int aligned(std::size_t input) const {
    return std::max(axis - rank + rank_of(input), FreeAxis::kShared);
  }
  /// For a mask or a bias of rank `full`: its first axis, unless one entry serves every position.
  int first_or_shared(std::size_t input, int full) const {
    if (rank_of(input) != full) return FreeAxis::kShared;
    const bool is_broadcast = shape_of(input)[0] == 1 && (size > 1 || inputs[input]->constant);
    return is_broadcast ? FreeAxis::kShared : 0;
  }
  std::optional<rules::Ints> setting(std::string_view name) const {
    return setting_ints(node, inputs, name);
  }
  /// The index of `axis` in the node's `axes`, which is past their end if they do not name it.
  std::size_t index_in(const rules::Ints& axes) const {
    if (axes.empty()) return axis;
    const auto is_it = [&](std::int64_t named) { return normalize_axis(named, rank) == axis; };
    return std::ranges::find_if(axes, is_it) - axes.begin();
  }
  /// The node's own `axis` attribute.
  int working_axis(std::int64_t fallback) const {
    return normalize_axis(node.get_int("axis", fallback), rank_of(0));
  }

  /// The first inputs run along these axes, and the rest are shared.
  Result along(std::vector<int> axes, bool condition = true) const {
    if (!condition) return std::nullopt;
    axes.resize(inputs.size(), FreeAxis::kShared);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] == nullptr) axes[i] = FreeAxis::kShared;
    }
    return FreeAxis{std::move(axes)};
  }
};

}  // namespace foveal::batch
