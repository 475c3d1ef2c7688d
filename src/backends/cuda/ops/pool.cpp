// Operators that slide a window without weights: the poolings and LRN.
#include "backends/cuda/ops/pool.h"

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/ops/axes.h"
#include "backends/cuda/ops/reduce.h"
#include "core/error.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

// As in pool.cuh.
enum class Kind : std::uint8_t { max, average, norm, local_response };

/// A window with more taps than this is neither unrolled nor, for a maximum, done in one pass.
constexpr std::int64_t kFewTaps = 25;

/// The window along one axis.
struct Slide {
  std::int64_t window = 1;
  std::int64_t step = 1;
  std::int64_t dilation = 1;
  std::int64_t before = 0;
  std::int64_t after = 0;

  bool slides() const { return window > 1 || step > 1; }
  std::int64_t reach() const { return (window - 1) * dilation + 1; }
};

struct Pooling {
  Kind kind = Kind::max;
  /// One for every axis of the input.
  std::vector<Slide> axes;
  bool counts_padding = false;
  std::int64_t power = 2;
  std::optional<View> indices;

  Shape each(std::int64_t Slide::* member) const {
    Shape numbers;
    for (const Slide& axis : axes) numbers.push_back(axis.*member);
    return numbers;
  }
  std::int64_t taps() const { return element_count(each(&Slide::window)); }
};

Kernel pool_kernel(Pooling pooling, View x, View y) {
  // Of equal maxima the first counts, so with indices the taps must go in ONNX's order.
  const Order order = pooling.indices ? row_major(y.rank()) : y.order();
  x = x.permuted(order);
  y = y.permuted(order);
  pooling.axes = permuted(pooling.axes, order);
  const bool packs = !pooling.indices && !pooling.axes.back().slides();
  const int lanes = packs ? pack_lanes({x, y}, static_cast<int>(y.rank()) - 1) : 1;
  Shape slides;
  for (const Slide& axis : pooling.axes) slides.push_back(axis.slides() ? 1 : 0);

  Kernel kernel("backends/cuda/ops/pool.cuh", "pool");
  kernel.reads("x", x)
      .writes("y", y)
      .constant("kKind", static_cast<int>(pooling.kind))
      .constant("kLanes", lanes)
      .constant("kTaps", pooling.taps())
      .constant("kUnroll", pooling.taps() <= kFewTaps ? pooling.taps() : 8)
      .constant("kDilated", std::ranges::max(pooling.each(&Slide::dilation)) > 1)
      .constant("kCountsPadding", pooling.counts_padding)
      .constant("kPower", pooling.power)
      .constant("kHasIndices", pooling.indices.has_value())
      .block(128)
      .cover(y.count() / lanes);
  if (pooling.indices) kernel.writes("indices", *pooling.indices);
  axis_constants(kernel, "slides", slides);
  axis_constants(kernel, "window", pooling.each(&Slide::window));
  axis_constants(kernel, "step", pooling.each(&Slide::step));
  axis_constants(kernel, "dilation", pooling.each(&Slide::dilation));
  axis_values(kernel, "before", pooling.each(&Slide::before));
  axis_values(kernel, "after", pooling.each(&Slide::after));
  return kernel;
}

std::vector<Slide> read_window(const Lowering& op) {
  const Node& node = op.node();
  const Shape& in = op.input_shape(0);
  const Shape& out = op.output_shape(0);
  const Shape window = node.get_ints("kernel_shape");
  const std::size_t spatial = window.size();
  const Shape steps = node.get_ints("strides", Shape(spatial, 1));
  const Shape dilations = node.get_ints("dilations", Shape(spatial, 1));
  const Shape pads = node.get_ints("pads", Shape(2 * spatial, 0));
  const std::string auto_pad = node.get_string("auto_pad", "NOTSET");
  if (in.size() != spatial + 2 || steps.size() != spatial || dilations.size() != spatial ||
      pads.size() != 2 * spatial) {
    fail("kernel_shape {}, strides {}, dilations {} and pads {} do not fit an input of {}", window,
         steps, dilations, pads, shape_text(in));
  }
  if (element_count(in) == 0) fail<Unsupported>("the input {} is empty", shape_text(in));

  std::vector<Slide> axes(2);
  for (std::size_t axis = 0; axis < spatial; ++axis) {
    Slide slide{window[axis], steps[axis], dilations[axis]};
    if (auto_pad == "SAME_UPPER" || auto_pad == "SAME_LOWER") {
      const std::int64_t total = std::max<std::int64_t>(
          (out[axis + 2] - 1) * slide.step + slide.reach() - in[axis + 2], 0);
      slide.before = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
      slide.after = total - slide.before;
    } else if (auto_pad != "VALID") {
      slide.before = pads[axis];
      slide.after = pads[axis + spatial];
    }
    if (std::min(slide.before, slide.after) < 0 ||
        std::max(slide.before, slide.after) >= slide.reach()) {
      fail<Unsupported>("pads {} do not lie within the window {}", pads, window);
    }
    axes.push_back(slide);
  }
  return axes;
}

/// Is the window the whole of an image that has no padding?
bool is_global(const Pooling& pooling, const Shape& in) {
  for (std::size_t axis = 2; axis < in.size(); ++axis) {
    const Slide& slide = pooling.axes[axis];
    if (slide.window != in[axis] || slide.dilation > 1 || slide.before + slide.after > 0) {
      return false;
    }
  }
  return true;
}

/// What each axis weighs in MaxPool's flat indices.
Shape index_strides(const Shape& in, bool column_major) {
  Shape strides = row_major_strides(in);
  std::int64_t stride = 1;
  for (std::size_t axis = 2; column_major && axis < in.size(); ++axis) {
    strides[axis] = stride;
    stride *= in[axis];
  }
  return strides;
}

void max_pool(Lowering& op, Pooling pooling, View x, const View& y) {
  // A maximum is separable: 13 x 13 is 26 loads in two passes rather than 169.
  for (std::size_t axis = x.rank() - 1; axis > 2 && pooling.taps() > kFewTaps; --axis) {
    Pooling pass{.kind = Kind::max, .axes = std::vector<Slide>(x.rank())};
    std::swap(pass.axes[axis], pooling.axes[axis]);
    Shape shape = x.shape;
    shape[axis] = y.shape[axis];
    const View partial = op.scratch(x.dtype, shape, x.order());
    op.launch(pool_kernel(pass, x, partial));
    x = partial;
  }
  op.launch(pool_kernel(pooling, x, y));
}

void lower_max_pool(Lowering& op) {
  Pooling pooling{.kind = Kind::max, .axes = read_window(op)};
  const View x = op.input(0);
  const View y = op.output(0, x.order(), x.dtype);
  if (op.has_output(1)) {
    pooling.indices = op.output(1);
    Kernel kernel = pool_kernel(pooling, x, y);
    axis_values(kernel, "index_stride",
                index_strides(x.shape, op.node().get_int("storage_order", 0) != 0));
    op.launch(kernel);
    return;
  }
  if (is_global(pooling, x.shape)) {
    reduce(op, kMax, x, trailing_axes(2, x.rank()), y);
    return;
  }
  max_pool(op, pooling, x, y);
}

void lower_average_pool(Lowering& op) {
  const Pooling pooling{.kind = Kind::average,
                        .axes = read_window(op),
                        .counts_padding = op.node().get_int("count_include_pad", 0) != 0};
  const View x = op.input(0);
  const View y = op.output(0, x.order());
  if (is_global(pooling, x.shape)) {
    reduce(op, kMean, x, trailing_axes(2, x.rank()), y);
  } else {
    op.launch(pool_kernel(pooling, x, y));
  }
}

void lower_lp_pool(Lowering& op) {
  const Pooling pooling{
      .kind = Kind::norm, .axes = read_window(op), .power = op.node().get_int("p", 2)};
  if (pooling.power < 1) fail("p is {}, expected 1 or more", pooling.power);
  const View x = op.input(0);
  op.launch(pool_kernel(pooling, x, op.output(0, x.order())));
}

void lower_local_response(Lowering& op) {
  const Node& node = op.node();
  const View x = op.input(0);
  const std::int64_t size = node.get_int("size");
  if (size < 1) fail("size is {}, expected 1 or more", size);
  if (x.rank() < 2) fail("the input is {}, expected [N,C,...]", shape_text(x.shape));
  Pooling pooling{.kind = Kind::local_response, .axes = std::vector<Slide>(x.rank())};
  pooling.axes[1] = {.window = size, .before = (size - 1) / 2, .after = size / 2};
  op.launch(pool_kernel(pooling, x, op.output(0, x.order()))
                .real("alpha", node.get_float("alpha", 1e-4F))
                .real("beta", node.get_float("beta", 0.75F))
                .real("bias", node.get_float("bias", 1.0F)));
}

Operator pool_operator(std::string_view name, std::string_view attribute,
                       void (*lower)(Lowering&)) {
  return {name,
          {"auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "strides", attribute},
          lower,
          "padding as wide as the window"};
}

const RegisterOperators kOperators{
    pool_operator("MaxPool", "storage_order", lower_max_pool),
    pool_operator("AveragePool", "count_include_pad", lower_average_pool),
    pool_operator("LpPool", "p", lower_lp_pool),
    {"LRN", {"alpha", "beta", "bias", "size"}, lower_local_response},
};

}  // namespace

void max_pool_around(Lowering& op, const View& x, std::int64_t radius, const View& y) {
  const Slide slide{.window = 2 * radius + 1, .before = radius, .after = radius};
  max_pool(op, {.kind = Kind::max, .axes = {{}, {}, slide, slide}}, x, y);
}

}  // namespace foveal::cuda
