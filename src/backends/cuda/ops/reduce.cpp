// The Reduce family, global pooling, ArgMax and ArgMin, and running sums.
#include "backends/cuda/ops/reduce.h"

#include <algorithm>
#include <string>
#include <vector>

#include "backends/cuda/ops/axes.h"
#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

constexpr Reduction kProduct{.combine = "p * q", .identity = "1"};
constexpr Reduction kL1{.prepare = "v < 0 ? -v : v"};
constexpr Reduction kSumSquare{.prepare = "v * v"};
constexpr Reduction kL2{.prepare = "v * v", .finish = "sqrt(v + 0.0)"};
constexpr Reduction kLogSum{.finish = "log(v + 0.0)"};
/// The largest element, or 0 if that is infinite and so cannot be subtracted.
constexpr Reduction kFiniteMax{
    .combine = kMax.combine, .identity = kMax.identity, .finish = "v - v == 0 ? v : 0"};
constexpr Reduction kLogSumExp{.prepare = "exp(v - centre)", .finish = "log(v) + centre"};

std::string functions_of(const Reduction& reduction) {
  return fmt::format(
      "#include \"backends/cuda/ops/numbers.cuh\"\n"
      "template <class V> FOVEAL_DEVICE V prepare(V v, V centre) {{ return {}; }}\n"
      "template <class V> FOVEAL_DEVICE V combine(V p, V q) {{ return {}; }}\n"
      "template <class V> FOVEAL_DEVICE V identity() {{ return {}; }}\n"
      "template <class V> FOVEAL_DEVICE V finish(V v, V n, V centre) {{ return {}; }}\n",
      reduction.prepare, reduction.combine, reduction.identity, reduction.finish);
}

/// An operand that has one number a row, as [kept axes..., 1].
View one_a_row(const Rows& rows, std::size_t operand) {
  View view = rows.views[operand];
  view.shape.resize(rows.kept);
  view.strides.resize(rows.kept);
  return with_axis(view, rows.kept);
}

/// The operands of `rows` are x, y and perhaps the centres.
void launch_reduction(Lowering& op, const Reduction& reduction, const Rows& rows, const View& y,
                      std::int64_t elements) {
  Kernel kernel = rows.kernel("backends/cuda/ops/reduce.cuh", "reduce_rows", y.shape.back());
  const bool has_centre = rows.views.size() > 2;
  if (has_centre) kernel.reads("centre", one_a_row(rows, 2));
  op.launch(kernel.writes("y", y)
                .constant("kHasCentre", has_centre)
                .value("elements", std::max<std::int64_t>(elements, 1))
                .code(functions_of(reduction)));
}

/// Output 0, with the masked axes present even where the node drops them.
View output_with_all_axes(Lowering& op, const View& x, const AxisMask& mask) {
  if (op.output_shape(0).size() == x.rank()) return op.output(0, x.order());
  Order order = x.order();
  for (int axis = static_cast<int>(x.rank()) - 1; axis >= 0; --axis) {
    if (mask[axis]) order = replace_axis(order, axis, 0);
  }
  View y = op.output(0, order);
  for (int axis = 0; axis < static_cast<int>(x.rank()); ++axis) {
    if (mask[axis]) y = with_axis(y, axis);
  }
  return y;
}

AxisMask reduced_axes(Lowering& op) {
  const Shape axes = op.ints("axes");
  const std::size_t rank = op.input_shape(0).size();
  const bool all = axes.empty() && op.node().get_int("noop_with_empty_axes", 0) == 0;
  return all ? trailing_axes(0, rank) : axis_mask(axes, rank);
}

void reduce_input(Lowering& op, const Reduction& reduction, const AxisMask& mask) {
  const View x = op.input(0);
  reduce(op, reduction, x, mask, output_with_all_axes(op, x, mask));
}

template <const Reduction& kReduction>
void lower_reduce(Lowering& op) {
  reduce_input(op, kReduction, reduced_axes(op));
}

template <const Reduction& kReduction>
void lower_global_pool(Lowering& op) {
  reduce_input(op, kReduction, trailing_axes(2, op.input_shape(0).size()));
}

void lower_global_lp_pool(Lowering& op) {
  const std::int64_t power = op.node().get_int("p", 2);
  if (power < 1) fail("p is {}, expected 1 or more", power);
  const std::string prepare = fmt::format("pow(fabs(v), V({}))", power);
  const std::string finish = fmt::format("pow(v, 1 / V({}))", power);
  reduce_input(op, {.prepare = prepare, .finish = finish},
               trailing_axes(2, op.input_shape(0).size()));
}

void lower_log_sum_exp(Lowering& op) {
  const AxisMask mask = reduced_axes(op);
  const View x = op.input(0);
  if (!is_float(x.dtype)) fail<Unsupported>("the input is {}, expected floats", name_of(x.dtype));
  const View largest = reduced(op, kFiniteMax, x, mask);
  reduce(op, kLogSumExp, x, mask, output_with_all_axes(op, x, mask), largest);
}

Kernel arg_extreme(const Rows& rows, bool largest, bool last) {
  Kernel kernel = rows.kernel("backends/cuda/ops/arg_extreme.cuh", "arg_extreme");
  kernel.constant("kLargest", largest).constant("kLast", last);
  return kernel;
}

void lower_arg_extreme(Lowering& op) {
  const View x = op.input(0);
  const int axis = normalize_axis(op.node().get_int("axis", 0), x.rank());
  if (x.shape[axis] == 0) fail("axis {} of shape {} is empty", axis, shape_text(x.shape));
  const AxisMask mask = axis_mask({axis}, x.rank());
  const Rows rows(op.target(), {x, output_with_all_axes(op, x, mask)}, mask, 1);
  const bool last = op.node().get_int("select_last_index", 0) != 0;
  op.launch(arg_extreme(rows, op.node().is("ArgMax"), last)
                .writes("y", one_a_row(rows, 1))
                .constant("kOneHot", 0));
}

void lower_hardmax(Lowering& op) {
  View x = op.input(0);
  const bool flattens = op.node().opset < 13;
  int axis = normalize_axis(op.node().get_int("axis", flattens ? 1 : -1), x.rank());
  const Shape shape = x.shape;
  if (flattens) {
    const std::int64_t length = element_count(std::span(shape).subspan(axis));
    x = op.reshape(x, {x.count() / length, length});
    axis = 1;
  }
  const View y = op.scratch(x.dtype, x.shape, flattens ? row_major(2) : x.order());
  const Rows rows(op.target(), {x, y}, axis_mask({axis}, x.rank()), 2);
  op.launch(arg_extreme(rows, true, false).writes("y", rows.views[1]).constant("kOneHot", 1));
  op.alias(0, op.reshape(y, shape));
}

void lower_scan(Lowering& op) {
  const Shape axes = to_vector<std::int64_t>(op.host_input(1));
  if (axes.size() != 1) fail("axis has {} elements, expected 1", axes.size());
  const View x = op.input(0);
  const int axis = normalize_axis(axes[0], x.rank());
  const std::int64_t length = x.shape[axis];
  Order order = x.order();
  std::vector<View> views{x, op.output(0, order)};
  const int group = order.back() == axis ? 32 : 1;
  std::ranges::stable_partition(order, [&](int other) { return other != axis; });
  for (View& view : views) {
    if (op.node().get_int("reverse", 0) != 0) view = view.sliced(axis, length - 1, length, -1);
    view = view.permuted(order);
  }
  coalesce_axes(views, 0, static_cast<int>(x.rank()) - 1);
  op.launch(Kernel("backends/cuda/ops/scan.cuh", "scan")
                .reads("x", views[0])
                .writes("y", views[1])
                .constant("kGroup", group)
                .constant("kProduct", op.node().is("CumProd"))
                .constant("kExclusive", op.node().get_int("exclusive", 0) != 0)
                .cover(x.count() / length * group));
}

Operator reduce_operator(std::string_view name, void (*lower)(Lowering&),
                         std::string_view limits = {}) {
  return {name, {"axes", "keepdims", "noop_with_empty_axes"}, lower, limits};
}

const RegisterOperators kOperators{
    reduce_operator("ReduceSum", lower_reduce<kSum>),
    reduce_operator("ReduceMean", lower_reduce<kMean>),
    reduce_operator("ReduceMax", lower_reduce<kMax>),
    reduce_operator("ReduceMin", lower_reduce<kMin>),
    reduce_operator("ReduceProd", lower_reduce<kProduct>),
    reduce_operator("ReduceL1", lower_reduce<kL1>),
    reduce_operator("ReduceL2", lower_reduce<kL2>),
    reduce_operator("ReduceSumSquare", lower_reduce<kSumSquare>),
    reduce_operator("ReduceLogSum", lower_reduce<kLogSum>),
    reduce_operator("ReduceLogSumExp", lower_log_sum_exp, "integers"),
    {"GlobalAveragePool", {}, lower_global_pool<kMean>},
    {"GlobalMaxPool", {}, lower_global_pool<kMax>},
    {"GlobalLpPool", {"p"}, lower_global_lp_pool},
    {"ArgMax", {"axis", "keepdims", "select_last_index"}, lower_arg_extreme},
    {"ArgMin", {"axis", "keepdims", "select_last_index"}, lower_arg_extreme},
    {"Hardmax", {"axis"}, lower_hardmax},
    {"CumSum", {"exclusive", "reverse"}, lower_scan},
    {"CumProd", {"exclusive", "reverse"}, lower_scan},
};

}  // namespace

void reduce(Lowering& op, const Reduction& reduction, const View& x, const AxisMask& mask,
            const View& y, const std::optional<View>& centre) {
  std::vector<View> operands{x, y};
  if (centre) operands.push_back(*centre);
  const Rows rows(op.target(), operands, mask, 1);
  const std::int64_t elements = x.count() / y.count();
  if (rows.wanted_slices == 1) {
    launch_reduction(op, reduction, rows, one_a_row(rows, 1), elements);
    return;
  }

  for (std::size_t index = 1; index < operands.size(); ++index) {
    operands[index] = one_a_row(rows, index);
  }
  Shape partial_shape = operands[1].shape;
  partial_shape.back() = rows.wanted_slices;
  operands[0] = op.scratch(computed_type(x.dtype), partial_shape);
  Reduction first = reduction;
  Reduction second = reduction;
  first.finish = second.prepare = "v";
  launch_reduction(op, first, rows, operands[0], elements);
  const Rows slices(op.target(), operands, trailing_axes(rows.kept, rows.kept + 1), 0);
  launch_reduction(op, second, slices, one_a_row(slices, 1), elements);
}

View reduced(Lowering& op, const Reduction& reduction, const View& x, const AxisMask& mask,
             const std::optional<View>& centre) {
  Shape shape = x.shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (mask[axis]) shape[axis] = 1;
  }
  View y = op.scratch(computed_type(x.dtype), shape, x.order());
  reduce(op, reduction, x, mask, y, centre);
  return y;
}

}  // namespace foveal::cuda
