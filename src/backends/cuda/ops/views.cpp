// The operators that only rename elements. Most of them launch nothing.

#include <algorithm>

#include "backends/cuda/lowering.h"
#include "core/error.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

void lower_reshape(Lowering& op) { op.alias(0, op.reshape(op.input(0), op.output_shape(0))); }

void lower_expand(Lowering& op) { op.alias(0, op.input(0).broadcast_to(op.output_shape(0))); }

void lower_transpose(Lowering& op) {
  const View x = op.input(0);
  Order axes = row_major(x.rank());
  std::ranges::reverse(axes);
  if (op.node().has("perm")) {
    const std::vector<std::int64_t> perm = op.node().get_ints("perm");
    if (!std::ranges::is_permutation(perm, axes)) fail("perm {} is not a permutation", perm);
    axes.assign(perm.begin(), perm.end());
  }
  op.alias(0, x.permuted(axes));
}

void lower_slice(Lowering& op) {
  View view = op.input(0);
  const std::vector<std::int64_t> starts = op.ints("starts");
  const std::vector<std::int64_t> axes = op.ints("axes");
  const std::vector<std::int64_t> steps = op.ints("steps");
  for (std::size_t index = 0; index < starts.size(); ++index) {
    const int axis = normalize_axis(
        axes.empty() ? static_cast<std::int64_t>(index) : axes.at(index), view.rank());
    const std::int64_t size = view.shape[axis];
    const std::int64_t start = starts[index] < 0 ? starts[index] + size : starts[index];
    view = view.sliced(axis, std::clamp<std::int64_t>(start, 0, size - 1), op.output_shape(0)[axis],
                       steps.empty() ? 1 : steps.at(index));
  }
  op.alias(0, view);
}

void lower_split(Lowering& op) {
  const View x = op.input(0);
  const int axis = normalize_axis(op.node().get_int("axis", 0), x.rank());
  const std::size_t count = op.node().outputs.size();
  std::vector<std::int64_t> sizes = op.ints("split");
  if (sizes.empty()) sizes.assign(count, ceil_div(x.shape[axis], static_cast<std::int64_t>(count)));
  std::int64_t start = 0;
  for (std::size_t index = 0; index < count; ++index) {
    if (op.has_output(index)) op.alias(index, x.sliced(axis, start, op.output_shape(index)[axis]));
    start += sizes.at(index);
  }
}

void lower_concat(Lowering& op) {
  std::vector<View> parts;
  for (std::size_t index = 0; index < op.node().inputs.size(); ++index) {
    if (element_count(op.input_shape(index)) > 0) parts.push_back(op.input(index));
  }
  if (parts.size() == 1) return op.alias(0, parts[0]);
  const View y = op.output(0, std::ranges::max_element(parts, {}, &View::count)->order());
  const int axis = normalize_axis(op.node().get_int("axis"), y.rank());
  std::int64_t start = 0;
  for (const View& part : parts) {
    const View place = y.sliced(axis, start, part.shape[axis]);
    if (!place.same_as(part)) op.copy(part, place);
    start += part.shape[axis];
  }
}

const RegisterOperators kOperators{
    {"Identity", {}, lower_reshape},
    {"Reshape", {"allowzero"}, lower_reshape},
    {"Flatten", {"axis"}, lower_reshape},
    {"Squeeze", {"axes"}, lower_reshape},
    {"Unsqueeze", {"axes"}, lower_reshape},
    {"Expand", {}, lower_expand},
    {"Transpose", {"perm"}, lower_transpose},
    {"Slice", {"starts", "ends", "axes"}, lower_slice},
    {"Split", {"axis", "split", "num_outputs"}, lower_split},
    {"Concat", {"axis"}, lower_concat},
};

}  // namespace
}  // namespace foveal::cuda
