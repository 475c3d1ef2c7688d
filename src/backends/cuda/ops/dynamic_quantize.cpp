// For the DynamicQuantizeLinear nodes that remain after quantized layers have become float ones.
#include <algorithm>
#include <vector>

#include "backends/cuda/ops/axes.h"
#include "backends/cuda/ops/reduce.h"

namespace foveal::cuda {
namespace {

void lower_dynamic_quantize(Lowering& op) {
  const View x = op.input(0);
  const auto output = [&](std::size_t index, DType dtype, const Shape& shape, const Order& order) {
    return op.has_output(index) ? op.output(index, order, dtype) : op.scratch(dtype, shape, order);
  };
  const Order order = x.order();
  std::vector<View> views{x.permuted(order), output(0, DType::u8, x.shape, order).permuted(order)};
  coalesce_axes(views, 0, static_cast<int>(x.rank()));
  const AxisMask all = trailing_axes(0, x.rank());
  op.launch(Kernel("backends/cuda/ops/dynamic_quantize.cuh", "dynamic_quantize")
                .reads("x", views[0])
                .reads("least", reduced(op, kMin, x, all))
                .reads("most", reduced(op, kMax, x, all))
                .writes("y", views[1])
                .writes("scale", output(1, DType::f32, {}, {}))
                .writes("zero_point", output(2, DType::u8, {}, {}))
                .exact_math()
                .cover(std::max<std::int64_t>(x.count(), 1)));
}

const RegisterOperators kOperators{{"DynamicQuantizeLinear", {}, lower_dynamic_quantize}};

}  // namespace
}  // namespace foveal::cuda
