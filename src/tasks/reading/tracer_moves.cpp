// The trace through operators that only move elements: which element of the input is this one?
#include <algorithm>
#include <numeric>

#include "core/convert.h"
#include "core/shape.h"
#include "graph/ops/op_info.h"
#include "graph/propagate.h"
#include "tasks/model_outputs.h"
#include "tasks/reading/tracer.h"

namespace foveal::reading {
namespace {

/// Stands for a size that the data sets, where a rule needs a number.
constexpr std::int64_t kManyRows = 1 << 30;
/// A ScatterND with more places than this is taken to list them in order, as a slice does.
constexpr std::int64_t kFewPlaces = 64;

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

Index part_of_index(const Index& index, std::size_t begin, std::size_t end) {
  Index part;
  for (std::size_t axis = begin; axis < end; ++axis) part.push_back(index.at(axis));
  return part;
}

Index joined(Index front, const Index& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

/// An index that a constant holds, which may count from the end. -1 for any other term.
std::int64_t place_in(const TermPtr& term, std::int64_t size) {
  if (term->kind != Term::Kind::constant || !(term->value > -kManyRows && term->value < kManyRows))
    return -1;
  const auto place = static_cast<std::int64_t>(term->value);
  return place < 0 ? place + size : place;
}

}  // namespace

Index unravel(std::int64_t flat, const Shape& shape) {
  Index index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    index[axis] = shape[axis] > 0 ? flat % shape[axis] : flat;
    flat = shape[axis] > 0 ? flat / shape[axis] : 0;
  }
  return index;
}

TermPtr Tracer::follow_move(const Element& at) {
  const Node& node = at.node;
  if (op_info(node).kind == OpKind::reshape) return follow_reshape(at);
  if (node.is("Concat")) return follow_concat(at);
  if (node.op.starts_with("Gather") || node.is("Compress")) return follow_gather(at);
  if (node.is("ScatterND")) return follow_scatter(at);
  if (is_any(&node, {"Identity", "Dropout", "Expand"})) return broadcast(at, 0);
  if (node.is("ConstantOfShape")) {
    return number(node.has("value") ? to_vector<double>(node.get_tensor("value")).at(0) : 0);
  }

  const std::size_t rank = at.index.size();
  Shape shape = at.input_shape(0, rank);
  if (shape.size() != rank) return nullptr;
  const std::vector<const Value*> inputs = operands_of(at.scope.graph, node);
  Index index = at.index;
  if (node.is("Transpose")) {
    const std::vector<std::int64_t> order = node.get_ints("perm");
    for (std::size_t axis = 0; axis < rank; ++axis)
      index.at(order.empty() ? rank - 1 - axis : order.at(axis)) = at.index[axis];
  } else if (node.is("Slice")) {
    std::ranges::replace(shape, -1, kManyRows);
    const std::vector<SliceAxis> axes = slice_axes(node, inputs, shape);
    for (std::size_t axis = 0; axis < rank; ++axis)
      index[axis] = axes[axis].start + index[axis] * axes[axis].step;
  } else if (node.is("Split")) {
    const int axis = normalize_axis(node.get_int("axis", 0), rank);
    for (std::size_t output = 0; output < at.output; ++output) {
      const std::int64_t size = at.shape_of(node.outputs[output], rank).at(axis);
      if (size < 0) return nullptr;
      index[axis] += size;
    }
  } else if (node.is("Tile")) {
    for (std::size_t axis = 0; axis < rank; ++axis) {
      if (shape[axis] > 0) index[axis] %= shape[axis];
    }
  } else if (node.is("Pad") && node.input(3) == kNoValue) {
    // Padding that the data sets fills up the rows, at their end.
    const auto pads = setting_ints(node, inputs, "pads");
    for (std::size_t axis = 0; pads && axis < rank; ++axis) index[axis] -= pads->at(axis);
  } else {
    return nullptr;
  }
  return input_at(at, 0, std::move(index));
}

TermPtr Tracer::follow_reshape(const Element& at) {
  const Node& node = at.node;
  const Shape to = at.shape();
  const std::optional<Shape>& from = at.scope.graph[node.input(0)].shape;
  if (node.is("Squeeze") || node.is("Unsqueeze")) {
    auto axes = setting_ints(node, operands_of(at.scope.graph, node), "axes").value_or(Shape());
    const std::size_t rank = at.index.size() + (node.is("Squeeze") ? axes.size() : 0);
    for (std::int64_t& axis : axes) axis = normalize_axis(axis, rank);
    Index index;
    for (std::size_t axis = 0, next = 0; axis < rank; ++axis) {
      const bool is_listed = std::ranges::count(axes, axis) > 0;
      if (node.is("Squeeze")) {
        index.push_back(is_listed ? 0 : at.index.at(next++));
      } else if (!is_listed) {
        index.push_back(at.index[axis]);
      }
    }
    if (!axes.empty()) return input_at(at, 0, std::move(index));
  }
  if (from && without_ones(*from) == without_ones(to)) {
    Index index(from->size());
    std::size_t next = 0;
    for (std::size_t axis = 0; axis < to.size(); ++axis) {
      if (to[axis] == 1) continue;
      while ((*from)[next] == 1) ++next;
      index[next++] = at.index[axis];
    }
    return input_at(at, 0, std::move(index));
  }
  std::int64_t flat = 0;
  for (std::size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] < 0 && flat > 0) return nullptr;
    flat = flat * to[axis] + at.index[axis];
  }
  if (!from) return flat == 0 ? input_at(at, 0, {0}) : nullptr;
  return input_at(at, 0, unravel(flat, *from));
}

TermPtr Tracer::follow_concat(const Element& at) {
  const std::size_t rank = at.index.size();
  const int axis = normalize_axis(at.node.get_int("axis"), rank);
  Index index = at.index;
  for (std::size_t input = 0; input < at.node.inputs.size(); ++input) {
    const std::int64_t size = at.input_shape(input, rank).at(axis);
    // Any part stands for the rows, but not for a later column.
    const bool may_be_columns = rank > 1 && axis + 1 == static_cast<int>(rank) && index[axis] > 0;
    if (size < 0 && may_be_columns && input + 1 < at.node.inputs.size()) return nullptr;
    if (size < 0 || index[axis] < size) return input_at(at, input, std::move(index));
    index[axis] -= size;
  }
  return nullptr;
}

TermPtr Tracer::follow_gather(const Element& at) {
  const Node& node = at.node;
  const std::size_t rank = at.index.size();
  const bool is_fixed = at.scope.graph.constant(node.input(1)) != nullptr && !node.is("Compress");
  const Shape places = at.input_shape(1, node.is("GatherND") ? 2 : 1);
  Index index = at.index;
  // The element of the indices, and the axes of the data that it settles.
  Index chooser = at.index;
  std::vector<int> axes;
  if (node.is("GatherND")) {
    const std::int64_t depth = places.at(places.size() - 1);
    if (depth < 0) return nullptr;
    const auto shared = static_cast<std::size_t>(node.get_int("batch_dims", 0));
    chooser = joined(part_of_index(at.index, 0, places.size() - 1), {0});
    index = joined(joined(part_of_index(at.index, 0, shared), Index(depth)),
                   part_of_index(at.index, places.size() - 1, rank));
    axes.resize(depth);
    std::iota(axes.begin(), axes.end(), static_cast<int>(shared));
  } else if (node.is("Gather")) {
    if (rank < places.size()) return nullptr;
    axes = {normalize_axis(node.get_int("axis", 0), rank + 1 - places.size())};
    const std::size_t end = axes[0] + places.size();
    chooser = part_of_index(at.index, axes[0], end);
    index = joined(joined(part_of_index(at.index, 0, axes[0]), {0}),
                   part_of_index(at.index, end, rank));
  } else {
    axes = {normalize_axis(node.get_int("axis", 0), rank)};
  }
  if (!is_fixed) return pick(at, 0, std::move(index), axes);
  const Shape shape = at.input_shape(0, index.size());
  for (const int axis : axes) {
    index.at(axis) = place_in(input_at(at, 1, chooser), shape.at(axis));
    if (node.is("GatherND")) ++chooser.back();
  }
  return input_at(at, 0, std::move(index));
}

/// This is how an assignment to a slice is exported.
TermPtr Tracer::follow_scatter(const Element& at) {
  Shape places = at.input_shape(1, 0);
  if (places.empty() || places.back() < 1 || at.node.get_string("reduction", "none") != "none")
    return nullptr;
  const auto depth = static_cast<std::size_t>(places.back());
  places.pop_back();
  const Shape shape = at.shape();
  const Index wanted = part_of_index(at.index, 0, depth);
  const Index rest = part_of_index(at.index, depth, at.index.size());
  const auto place_at = [&](std::int64_t flat) {
    Index place(depth);
    for (std::size_t axis = 0; axis < depth; ++axis) {
      const Index element = joined(unravel(flat, places), {static_cast<std::int64_t>(axis)});
      place[axis] = place_in(input_at(at, 1, element), shape[axis]);
    }
    return place;
  };
  if (std::ranges::count(places, -1) > 0 || std::ranges::count(place_at(0), -1) > 0) {
    // The data chooses the rows, so any update stands for this one, if it keeps its column.
    if (rest.empty() && places.size() > 1) return nullptr;
    return operation(kPick, {input_at(at, 2, joined(Index(places.size()), rest))}, -1);
  }
  const std::int64_t count = element_count(places);
  std::int64_t low = 0;
  std::int64_t high = count;
  while (count > kFewPlaces && high - low > 1) {
    const std::int64_t middle = (low + high) / 2;
    (wanted < place_at(middle) ? high : low) = middle;
  }
  for (std::int64_t flat = low; flat < high; ++flat) {
    if (place_at(flat) == wanted) return input_at(at, 2, joined(unravel(flat, places), rest));
  }
  return input_at(at, 0, at.index);
}

}  // namespace foveal::reading
