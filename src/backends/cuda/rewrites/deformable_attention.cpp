// foveal.DeformableAttention(value, grid, weights) sums bilinear samples of several feature maps.
//
//   value    [batch, pixels, heads, size], with the levels' pixels one after another
//   grid     the elements of [batch, queries, heads, points, 2], as GridSample's coordinates
//   weights  [batch, queries, heads, points]; with `softmax`, their logits
//   result   [batch, queries, heads, size]
//
// `heights`, `widths` and `points` have an entry for each level. deformable_match.cpp finds it.

#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/cuda/expression.h"
#include "backends/cuda/ops/axes.h"
#include "backends/cuda/plan/placement.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/native_op.h"

namespace foveal::cuda {
namespace {

void infer_deformable(const Node& /*node*/, std::span<const Value* const> inputs,
                      std::span<Value> outputs) {
  Shape shape = shape_of(*inputs[0]);
  const Shape& weights = shape_of(*inputs[2]);
  if (weights[0] != shape[0] || element_count(shape_of(*inputs[1])) != 2 * element_count(weights))
    fail("their batches differ");
  shape[1] = weights[1];
  outputs[0].dtype = inputs[0]->dtype;
  outputs[0].shape = shape;
}

void lower_deformable(Lowering& op) {
  const Node& node = op.node();
  View value = op.input(0);
  if (value.strides[3] != 1) value = op.dense(value, row_major(4));
  const View weights = op.input(2);
  const View y = op.output(0);
  const Shape& grid_shape = op.input_shape(1);
  Expression grid;
  if (op.prologue() != nullptr) {
    grid = *op.prologue();
  } else {
    grid.add_operand(op.input(1));
  }
  grid.map_views([&](const View& view) { return view.broadcast_to(grid_shape); });

  Shape first_points = node.get_ints("points");
  std::exclusive_scan(first_points.begin(), first_points.end(), first_points.begin(),
                      std::int64_t{0});
  const std::int64_t points = weights.shape[3];
  const int lanes = pack_lanes({value, y}, 3);
  const auto slots = static_cast<std::int64_t>(
      std::bit_floor(static_cast<std::uint64_t>(std::min<std::int64_t>(points, 4))));

  Kernel kernel("backends/cuda/rewrites/deformable_attention.cuh", "deformable_attention");
  kernel.reads("value", value)
      .reads("weights", weights)
      .writes("y", y)
      .constant("kLevels", std::ssize(first_points))
      .constant("kPoints", points)
      .constant("kGridRank", std::ssize(grid_shape))
      .constant("kSoftmax", node.get_int("softmax"))
      .constant("kLanes", lanes)
      .constant("kAbreast", std::gcd(y.shape[3] / lanes, std::int64_t{8}))
      .constant("kSlots", slots)
      // Without a number of blocks, ptxas saves registers by waiting for each load in turn.
      .block(128, 4)
      .cover(y.count() / lanes * slots);
  axis_constants(kernel, "first_point", first_points);
  axis_values(kernel, "level_height", node.get_ints("heights"));
  axis_values(kernel, "level_width", node.get_ints("widths"));
  axis_values(kernel, "grid_size", grid_shape);
  attach(kernel, grid, grid_shape, 2, false);
  op.launch(kernel);
}

std::vector<ValueId> expand_deformable(GraphBuilder& make, const Node& node) {
  constexpr int kGridSampleOpset = 16;
  make.use_opset(kGridSampleOpset);
  const auto reshape = [&](ValueId id, const Shape& sizes) {
    return make.add("Reshape", {id, make.ints(sizes)});
  };
  const auto transpose = [&](ValueId id, const Shape& perm) {
    return make.add("Transpose", {id}, {{"perm", perm}});
  };
  const auto take = [&](ValueId id, std::int64_t start, std::int64_t count) {
    return make.add("Slice", {id, make.ints({start}), make.ints({start + count}), make.ints({3})});
  };
  const Shape sizes = shape_of(make.graph()[node.inputs[2]]);
  const std::int64_t maps = sizes[0] * sizes[2];
  const std::int64_t queries = sizes[1];
  const ValueId value = transpose(node.inputs[0], {0, 2, 3, 1});
  const ValueId grid =
      transpose(reshape(node.inputs[1], {sizes[0], queries, sizes[2], -1, 2}), {0, 2, 1, 3, 4});

  std::vector<ValueId> samples;
  std::int64_t pixel = 0;
  std::int64_t point = 0;
  for (std::size_t level = 0; level < node.get_ints("points").size(); ++level) {
    const std::int64_t height = node.get_ints("heights")[level];
    const std::int64_t width = node.get_ints("widths")[level];
    const std::int64_t points = node.get_ints("points")[level];
    const ValueId map = reshape(take(value, pixel, height * width), {maps, -1, height, width});
    const ValueId places = reshape(take(grid, point, points), {maps, queries, points, 2});
    samples.push_back(make.add("GridSample", {map, places}));
    pixel += height * width;
    point += points;
  }
  ValueId weights = node.inputs[2];
  if (node.get_int("softmax") != 0) weights = make.add("Softmax", {weights});
  weights = reshape(transpose(weights, {0, 2, 1, 3}), {maps, 1, queries, point});
  const ValueId all = make.add("Concat", samples, {{"axis", std::int64_t{3}}});
  const ValueId sums = make.add("ReduceSum", {make.add("Mul", {all, weights}), make.ints({3})});
  return {transpose(reshape(sums, {sizes[0], sizes[2], -1, queries}), {0, 3, 1, 2})};
}

const RegisterNativeOp kDeformable({.name = "DeformableAttention",
                                    .infer = infer_deformable,
                                    .expand = expand_deformable,
                                    .info = {.batch = batch::per_image,
                                             .role = NumericRole::samples}});
const RegisterOperators kDeformableOperator{
    {.name = "foveal.DeformableAttention",
     .attributes = {"heights", "points", "softmax", "widths"},
     .lower = lower_deformable,
     .prologue_input = 1}};

}  // namespace
}  // namespace foveal::cuda
