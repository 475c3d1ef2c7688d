#include "graph/batch_axis.h"

#include <algorithm>
#include <cstring>

#include "core/shape.h"
#include "graph/ops/op_info.h"

namespace foveal {

BatchTracker::BatchTracker(const Graph& graph, const std::vector<bool>& batched, std::int64_t rows)
    : graph_(graph), uses_(graph), rows_(rows), strides_(graph.values.size()) {
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    if (batched[i]) strides_[graph.inputs[i]] = row_major_strides(shape(graph.inputs[i]))[0];
  }
}

bool BatchTracker::leads(ValueId id) const {
  return has_rows(id) && shape(id)[0] == rows_ && place_of(id) == Place{};
}

std::optional<BatchTracker::Place> BatchTracker::place_of(ValueId id) const {
  const Shape strides = row_major_strides(shape(id));
  for (int axis = 0; axis < rank(id); ++axis) {
    const std::int64_t inner = strides_[id] / strides[axis];
    if (strides_[id] % strides[axis] == 0 && shape(id)[axis] % (inner * rows_) == 0) {
      return Place{axis, inner};
    }
  }
  return std::nullopt;
}

bool BatchTracker::repeats(ValueId id, Place place) const {
  if (const Tensor* constant = graph_.constant(id)) {
    const std::size_t row =
        row_major_strides(shape(id))[place.axis] * place.inner * size_of(constant->dtype());
    const auto* bytes = static_cast<const char*>(constant->data());
    for (std::size_t at = 0; at < constant->bytes(); at += row * rows_) {
      if (std::memcmp(bytes + at, bytes + at + row, row * (rows_ - 1)) != 0) return false;
    }
    return true;
  }
  if (uses_.producer(id) < 0) return false;
  const Node& producer = graph_.nodes[uses_.producer(id)];
  if (!op_info(producer).repeats) return false;
  if (producer.is("ConstantOfShape")) return true;
  const ValueId from = producer.inputs[0];
  const int axis = place.axis - rank(id) + rank(from);
  return axis < 0 || shape(from)[axis] == 1;
}

bool BatchTracker::carries(const Node& node, Place place) const {
  const std::optional<FreeAxis> free = free_axis(graph_, node, place.axis);
  if (!free || free->only_at_this_size) return false;
  const std::int64_t size = shape(node.outputs[0])[place.axis];
  const auto has_size = [&](ValueId id, int axis, std::int64_t wanted) {
    return axis < rank(id) && shape(id)[axis] == wanted;
  };
  const auto fits = [&](ValueId id, int axis) {
    if (axis == FreeAxis::kShared) return !has_rows(id);
    const Place own{axis, place.inner};
    if (has_rows(id)) return has_size(id, axis, size) && place_of(id) == own;
    return (free->broadcasts && has_size(id, axis, 1)) ||
           (has_size(id, axis, size) && repeats(id, own));
  };
  const auto holds_rows = [&](ValueId id) {
    return id == kNoValue || has_size(id, place.axis, size);
  };
  return size % (place.inner * rows_) == 0 && std::ranges::all_of(node.outputs, holds_rows) &&
         std::ranges::equal(node.inputs, free->inputs, fits);
}

bool BatchTracker::follow(const Node& node) {
  const auto batched = [this](ValueId id) { return has_rows(id); };
  if (std::ranges::any_of(node.captures, batched)) return false;
  const auto source = std::ranges::find_if(node.inputs, batched);
  if (source == node.inputs.end()) return true;
  const auto known = [this](ValueId id) { return id == kNoValue || graph_[id].is_static(); };
  if (!std::ranges::all_of(node.inputs, known) || !std::ranges::all_of(node.outputs, known)) {
    return false;
  }
  if (op_info(node).kind == OpKind::reshape) {
    strides_[node.outputs[0]] = strides_[*source];
    return *source == node.inputs[0];
  }
  const std::optional<Place> at = place_of(*source);
  if (!at || node.outputs[0] == kNoValue) return false;
  for (int axis = 0; axis < rank(node.outputs[0]); ++axis) {
    if (!carries(node, {axis, at->inner})) continue;
    for (const ValueId id : node.outputs) {
      if (id != kNoValue) strides_[id] = row_major_strides(shape(id))[axis] * at->inner;
    }
    return true;
  }
  return false;
}

}  // namespace foveal
