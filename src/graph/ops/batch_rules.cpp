#include "graph/ops/batch_rules.h"

#include <algorithm>
#include <sstream>

#include "core/convert.h"
#include "core/shape.h"
#include "graph/interpolation.h"
#include "graph/ops/batch_query.h"
#include "graph/propagate.h"

namespace foveal::batch {

Result none(const Query& /*q*/) { return std::nullopt; }

Result any_axis(const Query& q) { return q.along({q.axis}); }

Result first_axis(const Query& q) {
  // MaxPool's indices count from the start of the batch, and batch statistics span it.
  return q.along(
      {0}, q.axis == 0 && q.node.outputs.size() == 1 && q.node.get_int("training_mode", 0) == 0);
}

Result grid_sample(const Query& q) { return q.along({0, 0}, q.axis == 0); }

Result per_image(const Query& q) {
  std::vector<int> axes;
  for (std::size_t i = 0; i < q.inputs.size(); ++i) {
    const bool has_images =
        q.rank_of(i) > 0 && !q.inputs[i]->constant && q.shape_of(i)[0] == q.size;
    axes.push_back(has_images ? 0 : FreeAxis::kShared);
  }
  return q.along(axes, q.axis == 0);
}

/// Queries, keys, values, the caches and the key lengths all start with the batch. The mask
/// broadcasts to [batch, heads, queries, keys], so it has a batch axis only at rank 4.
Result attention(const Query& q) {
  return q.along({0, 0, 0, q.first_or_shared(3, 4), 0, 0, 0}, q.axis == 0);
}

Result cast_like(const Query& q) { return q.along({q.axis, q.aligned(1)}); }

Result broadcasting(const Query& q) {
  FreeAxis result{.broadcasts = true};
  for (std::size_t i = 0; i < q.inputs.size(); ++i) result.inputs.push_back(q.aligned(i));
  return result;
}

Result expand(const Query& q) { return q.along({q.aligned(0)}, q.aligned(0) >= 0); }

Result quantize(const Query& q) {
  const bool has_one_scale = q.rank_of(1) == 0 || q.shape_of(1) == Shape{1};
  return q.along({q.axis},
                 q.node.get_int("block_size", 0) == 0 &&
                     (has_one_scale || (q.rank_of(1) == 1 && q.axis != q.working_axis(1))));
}

Result softmax(const Query& q) {
  return q.along({q.axis},
                 q.node.opset < 13 ? q.axis < q.working_axis(1) : q.axis != q.working_axis(-1));
}

Result layer_norm(const Query& q) {
  for (std::size_t i = 1; i < q.inputs.size(); ++i) {
    if (q.aligned(i) >= 0 && q.shape_of(i)[q.aligned(i)] != 1) return std::nullopt;
  }
  return q.along({q.axis}, q.axis < q.working_axis(-1));
}

Result off_last_axis(const Query& q) { return q.along({q.axis}, q.axis != q.working_axis(-1)); }

Result split(const Query& q) { return q.along({q.axis}, q.axis != q.working_axis(0)); }

Result all_off_axis(const Query& q) {
  return q.along(std::vector(q.inputs.size(), q.axis), q.axis != q.working_axis(0));
}

Result cumulative_sum(const Query& q) {
  const auto axis = constant_ints(q.inputs, 1);
  return q.along({q.axis},
                 axis && axis->size() == 1 && normalize_axis(axis->front(), q.rank) != q.axis);
}

Result transpose(const Query& q) {
  return q.along({static_cast<int>(perm_of(q.node, q.rank).at(q.axis))});
}

Result slice(const Query& q) {
  const SliceAxis taken = slice_axes(q.node, q.inputs, q.shape_of(0))[q.axis];
  const auto starts = q.setting("starts");
  const auto ends = q.setting("ends");
  const auto axes = q.setting("axes");
  if (!starts || !ends || !axes || (taken.step != 1 && taken.count != 1)) return std::nullopt;
  FreeAxis result = q.along({q.axis}).value();
  // A bound that reaches past a small batch would cut a large one short.
  if (const std::size_t i = q.index_in(*axes); i < ends->size()) {
    result.only_at_this_size =
        (*starts)[i] != 0 || ((*ends)[i] != q.size && (*ends)[i] < INT32_MAX);
  }
  return result;
}

Result pad(const Query& q) {
  const auto pads = q.setting("pads");
  const auto axes = q.setting("axes");
  if (!pads || !axes || pads->empty()) return std::nullopt;
  const std::size_t count = pads->size() / 2;
  const std::size_t i = q.index_in(*axes);
  return q.along({q.axis}, i >= count || ((*pads)[i] == 0 && (*pads)[count + i] == 0));
}

Result gather(const Query& q) {
  const int first = q.working_axis(0);
  const int count = q.rank_of(1);
  if (q.axis < first) return q.along({q.axis});
  if (q.axis >= first + count) return q.along({q.axis - count + 1});
  return q.along({FreeAxis::kShared, q.axis - first});
}

Result reduce(const Query& q) {
  auto reduced = reduced_axes(q.node, q.inputs, q.rank_of(0));
  if (!reduced) return std::nullopt;
  if (q.node.op.starts_with("Arg")) {
    reduced->assign(reduced->size(), false);
    (*reduced)[q.working_axis(0)] = true;
  }
  if (q.node.get_int("keepdims", 1) != 0) return q.along({q.axis}, !(*reduced)[q.axis]);
  for (int axis = 0, kept = 0; axis < std::ssize(*reduced); ++axis) {
    if (!(*reduced)[axis] && kept++ == q.axis) return q.along({axis});
  }
  return std::nullopt;
}

Result matrix_product(const Query& q) {
  if (q.rank_of(0) < 2) return std::nullopt;
  if (q.rank_of(1) < 2) return q.along({q.axis});
  if (q.axis == q.rank - 2) return q.along({q.rank_of(0) - 2});
  if (q.axis == q.rank - 1) return q.along({FreeAxis::kShared, q.rank_of(1) - 1});
  return broadcasting(q);
}

/// A zero point may have a value for each row of the left operand, or each column of the right.
Result integer_product(const Query& q) {
  const auto is_single = [&](std::size_t input) { return element_count(q.shape_of(input)) == 1; };
  const bool is_uniform =
      is_single(2) && (is_single(3) || (q.rank_of(3) == 1 && q.axis < q.rank - 1));
  return is_uniform ? matrix_product(q) : std::nullopt;
}

Result gemm(const Query& q) {
  const int rows = q.node.get_int("transA", 0) != 0 ? 1 : 0;
  return q.along({rows, FreeAxis::kShared, q.first_or_shared(2, 2)}, q.axis == 0);
}

Result einsum(const Query& q) {
  std::string equation = q.node.get_string("equation");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  if (arrow == std::string::npos || equation.find('.') != std::string::npos) return std::nullopt;
  const char letter = equation.at(arrow + 2 + q.axis);
  std::vector<int> axes;
  std::istringstream terms(equation.substr(0, arrow));
  for (std::string term; std::getline(terms, term, ',');) {
    if (std::ranges::count(term, letter) > 1) return std::nullopt;
    const std::size_t own = term.find(letter);
    axes.push_back(own == std::string::npos ? FreeAxis::kShared : static_cast<int>(own));
  }
  return q.along(axes);
}

Result resize(const Query& q) {
  if (const auto axes = q.node.get_ints("axes"); !axes.empty()) {
    return q.along({q.axis}, q.index_in(axes) == axes.size());
  }
  // These move a position even at a scale of 1.
  const std::string mapping = q.node.get_string("coordinate_transformation_mode", "");
  const bool rounds_down = q.node.get_string("mode", "nearest") == "nearest" &&
                           q.node.get_string("nearest_mode", "floor").ends_with("floor");
  if (mapping == "tf_crop_and_resize" || (mapping == "tf_half_pixel_for_nn" && !rounds_down) ||
      q.node.get_string("keep_aspect_ratio_policy", "stretch") != "stretch") {
    return std::nullopt;
  }
  const Value* scales = operand(q.inputs, interpolation::scales_input(q.node));
  if (scales != nullptr && !scales->constant) return std::nullopt;
  const std::vector<float> factors =
      scales != nullptr ? to_vector<float>(*scales->constant) : q.node.get_floats("scales");
  return q.along({q.axis}, factors.empty() || factors.at(q.axis) == 1);
}

}  // namespace foveal::batch

namespace foveal {

std::optional<FreeAxis> free_axis(const Graph& graph, const Node& node, int axis) {
  batch::Rule* const rule = op_info(node).batch;
  if (rule == nullptr) return std::nullopt;
  const Shape& shape = graph[node.outputs[0]].shape.value();
  return rule({node, operands_of(graph, node), static_cast<int>(shape.size()), axis, shape[axis]});
}

}  // namespace foveal
