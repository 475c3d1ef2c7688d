#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/editor.h"
#include "graph/ops/shape_rules.h"

// For passes on a specialized graph, in which each new value needs its type and shape.
namespace foveal {

/// The value is there, is static and has elements.
bool is_sized(const Editor& editor, ValueId id);

/// A copy, since adding a value moves the others.
Shape sizes_of(const Editor& editor, ValueId id);

/// Element i is `values[perm[i]]`, as Transpose orders a shape.
template <class Sequence>
Sequence permuted(const Sequence& values, const Shape& perm) {
  Sequence result;
  for (const std::int64_t axis : perm) result.push_back(values[axis]);
  return result;
}

/// Adds the node, or computes its result at once if its inputs are constants.
ValueId add_or_fold(Editor& editor, Node node);
/// Likewise for an operator of opset 13, under the name of the node in hand.
ValueId add_or_fold(Editor& editor, std::string op, std::vector<ValueId> inputs,
                    Attributes attributes = {});

// These add nothing where the value is already as asked.
ValueId add_reshape(Editor& editor, ValueId id, const Shape& shape);
ValueId add_transpose(Editor& editor, ValueId id, const Shape& perm);
ValueId add_expand(Editor& editor, ValueId id, const Shape& shape);
ValueId add_cast(Editor& editor, ValueId id, DType dtype);

/// Gives `result` to the readers of the node in hand.
void replace_with(Editor& editor, ValueId result);

/// The values that only serve the node in hand, directly or through one another, and whose nodes
/// `belongs` accepts. It is asked only about nodes with one output, whose values are all sized.
std::set<ValueId> made_only_for(Editor& editor, const std::function<bool(const Node&)>& belongs);

/// A node that multiplies or divides `input` by one constant number.
struct Scaling {
  ValueId input;
  double factor;
};

std::optional<Scaling> scaling_of(const Editor& editor, const Node& node);

}  // namespace foveal
