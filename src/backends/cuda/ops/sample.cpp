// Operators that read an image at positions which another tensor gives.
#include <algorithm>
#include <string>

#include "backends/cuda/ops/axes.h"
#include "backends/cuda/ops/matmul.h"
#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

// As in grid_sample.cuh.
enum class Mode : std::uint8_t { nearest, linear, cubic };
enum class Padding : std::uint8_t { zeros, border, reflection };

Mode mode_of(const Node& node) {
  const std::string name = node.get_string("mode", "linear");
  if (name == "nearest") return Mode::nearest;
  if (name == "linear" || name == "bilinear") return Mode::linear;
  if (name == "cubic" || name == "bicubic") return Mode::cubic;
  fail<Unsupported>("mode \"{}\" is not known", name);
}

Padding padding_of(const Node& node) {
  const std::string name = node.get_string("padding_mode", "zeros");
  if (name == "zeros") return Padding::zeros;
  if (name == "border") return Padding::border;
  if (name == "reflection") return Padding::reflection;
  fail<Unsupported>("padding_mode \"{}\" is not known", name);
}

View with_channels_last(const View& view) { return view.permuted(channels_last(view.rank())); }

void lower_grid_sample(Lowering& op) {
  const Mode mode = mode_of(op.node());
  const Padding padding = padding_of(op.node());
  const View grid = op.input(1);
  const Shape& in = op.input_shape(0);
  const int last = static_cast<int>(in.size()) - 1;
  if (last < 2 || grid.rank() != in.size() || grid.shape[0] != in[0] ||
      grid.shape[last] != last - 1 || element_count(in) == 0) {
    fail("the grid {} does not fit the input {}", shape_text(grid.shape), shape_text(in));
  }
  const View x = with_channels_last(op.input(0));
  if (last > 4 || (mode != Mode::nearest && !is_float(x.dtype))) {
    fail<Unsupported>("it interpolates {} in {} dimensions", name_of(x.dtype), last - 1);
  }
  const View y = with_channels_last(op.output(0, channels_last(in.size())));
  const int lanes = pack_lanes({x, y}, last);
  op.launch(Kernel("backends/cuda/ops/grid_sample.cuh", "grid_sample")
                .reads("x", x)
                .reads("grid", grid)
                .writes("y", y)
                .constant("kMode", static_cast<int>(mode))
                .constant("kPadding", static_cast<int>(padding))
                .constant("kAlignsCorners", op.node().get_int("align_corners", 0) != 0)
                .constant("kLanes", lanes)
                .cover(y.count() / lanes));
}

void lower_affine_grid(Lowering& op) {
  const View theta = op.input(0);
  const Shape& out = op.output_shape(0);
  if (theta.shape != Shape{out[0], out.back(), out.back() + 1}) {
    fail("theta {} does not fit a grid of {}", shape_text(theta.shape), shape_text(out));
  }
  // fp16 would place samples only to a quarter of a pixel on a side of 1000.
  const View y =
      op.output(0, row_major(out.size()), theta.dtype == DType::f16 ? DType::f32 : theta.dtype);
  op.launch(Kernel("backends/cuda/ops/affine_grid.cuh", "affine_grid")
                .reads("theta", theta)
                .writes("y", y)
                .constant("kAlignsCorners", op.node().get_int("align_corners", 0) != 0)
                .cover(y.count()));
}

/// Input `index`, [N, groups * window * `numbers`, H', W'], in the form that deform_conv.cuh reads.
View by_tap(Lowering& op, std::size_t index, const Shape& columns, std::int64_t numbers) {
  const View view = op.input(index);
  const Shape expected{columns[0], columns[5] * columns[3] * columns[4] * numbers, columns[1],
                       columns[2]};
  if (view.shape != expected) {
    fail("input {} is {}, expected {}", index, shape_text(view.shape), shape_text(expected));
  }
  return split_axis(split_axis(split_axis(view, 1, numbers), 1, columns[4]), 1, columns[3])
      .permuted({0, 5, 6, 2, 3, 1, 4});
}

/// [N, H', W', window H, window W, C].
View sample_columns(Lowering& op, const View& x, const Shape& weights) {
  const Node& node = op.node();
  const Shape& out = op.output_shape(0);
  const Shape pads = node.get_ints("pads", {0, 0, 0, 0});
  const Shape steps = node.get_ints("strides", {1, 1});
  const Shape dilations = node.get_ints("dilations", {1, 1});
  const std::int64_t groups = node.get_int("offset_group", 1);
  if (groups < 1 || x.shape[1] % groups != 0) {
    fail("{} channels do not divide into {} offset groups", x.shape[1], groups);
  }
  View result = op.scratch(x.dtype, {out[0], out[2], out[3], weights[2], weights[3], x.shape[1]});
  const View columns = split_axis(result, 5, x.shape[1] / groups);
  const View pixels = split_axis(with_channels_last(x), 3, x.shape[1] / groups);
  const int lanes = std::min(pack_lanes({pixels}, 4), pack_lanes({columns}, 6));

  Kernel kernel("backends/cuda/ops/deform_conv.cuh", "sample_columns");
  if (op.has_input(4)) kernel.reads("mask", by_tap(op, 4, columns.shape, 1));
  axis_values(kernel, "before", pads);
  axis_values(kernel, "step", steps);
  axis_values(kernel, "dilation", dilations);
  op.launch(kernel.reads("x", pixels)
                .reads("offsets", by_tap(op, 2, columns.shape, 2))
                .writes("columns", columns)
                .constant("kHasMask", op.has_input(4))
                .constant("kLanes", lanes)
                .cover(columns.count() / lanes));
  return result;
}

void lower_deform_conv(Lowering& op) {
  const View x = op.input(0);
  if (x.rank() != 4) fail<Unsupported>("the input is {}, expected 2-D", shape_text(x.shape));
  const Tensor* known = op.constant(1);
  const View weights = known != nullptr ? op.upload(*known, x.dtype) : op.input(1);
  const Shape& w = weights.shape;
  const std::int64_t groups = op.node().get_int("group", 1);
  if (groups < 1 || w.size() != 4 || w[1] * groups != x.shape[1] || w[0] % groups != 0 ||
      x.count() == 0 || (op.has_input(3) && op.input_shape(3) != Shape{w[0]})) {
    fail("weights {} in {} groups, or their bias, do not fit the input {}", shape_text(w), groups,
         shape_text(x.shape));
  }

  // As [N, H', groups, W', depth] by [groups, depth, outputs].
  const Shape& out = op.output_shape(0);
  const std::int64_t depth = w[1] * w[2] * w[3];
  const View columns =
      split_axis(sample_columns(op, x, w), 5, w[1]).permuted({0, 1, 5, 2, 3, 4, 6});
  const View filters = op.reshape(with_channels_last(weights), {groups, w[0] / groups, depth});
  const View y = with_channels_last(op.output(0, channels_last(4)));
  batched_matmul(op, op.reshape(columns, {out[0], out[2], groups, out[3], depth}),
                 move_axis(filters, 2, 1), move_axis(split_axis(y, 3, w[0] / groups), 3, 2));
  if (!op.has_input(3)) return;
  op.launch(Kernel("backends/cuda/ops/add_bias.cuh", "add_bias")
                .reads("bias", op.input(3))
                .writes("y", y)
                .cover(y.count()));
}

const RegisterOperators kOperators{
    {"GridSample",
     {"align_corners", "mode", "padding_mode"},
     lower_grid_sample,
     "more than three dimensions; linear and cubic on integers"},
    {"AffineGrid", {"align_corners"}, lower_affine_grid},
    {"DeformConv",
     {"dilations", "group", "kernel_shape", "offset_group", "pads", "strides"},
     lower_deform_conv,
     "other than two dimensions"},
};

}  // namespace
}  // namespace foveal::cuda
