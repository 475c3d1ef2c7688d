#include "backends/cuda/ops/axes.h"

#include <algorithm>
#include <string>

#include "core/error.h"

namespace foveal::cuda {
namespace {

void define_lookup(Kernel& kernel, std::string_view type, std::string_view name, std::size_t rank) {
  std::string cases;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    cases += fmt::format("axis == {0} ? a.{1}{0} : ", axis, name);
  }
  kernel.code(fmt::format("FOVEAL_DEVICE {} {}(const Args& a, int axis) {{ return {}0; }}\n", type,
                          name, cases));
}

void replace_range(Shape& items, int begin, int end, const Shape& replacement) {
  const auto place = items.erase(items.begin() + begin, items.begin() + end);
  items.insert(place, replacement.begin(), replacement.end());
}

}  // namespace

View with_axis(View view, int axis, std::int64_t size) {
  view.shape.insert(view.shape.begin() + axis, size);
  view.strides.insert(view.strides.begin() + axis, 0);
  return view;
}

View without_axis(View view, int axis) {
  view.shape.erase(view.shape.begin() + axis);
  view.strides.erase(view.strides.begin() + axis);
  return view;
}

View split_axis(View view, int axis, std::int64_t inner) {
  const std::int64_t size = view.shape[axis];
  const std::int64_t stride = view.strides[axis];
  if (inner <= 0 || size % inner != 0) {
    fail("an axis of size {} does not divide into parts of {}", size, inner);
  }
  replace_range(view.shape, axis, axis + 1, {size / inner, inner});
  replace_range(view.strides, axis, axis + 1, {stride * inner, stride});
  return view;
}

View move_axis(const View& view, int from, int to) {
  Order axes = row_major(view.rank());
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + to, from);
  return view.permuted(axes);
}

int coalesce_axes(std::vector<View>& views, int begin, int end) {
  std::vector<View> parts = views;
  for (View& part : parts) {
    part.shape = Shape(part.shape.begin() + begin, part.shape.begin() + end);
    part.strides = Shape(part.strides.begin() + begin, part.strides.begin() + end);
    if (begin == end) part = with_axis(part, 0);
  }
  coalesce(parts);
  for (std::size_t index = 0; index < views.size(); ++index) {
    replace_range(views[index].shape, begin, end, parts[index].shape);
    replace_range(views[index].strides, begin, end, parts[index].strides);
  }
  return static_cast<int>(parts[0].rank());
}

int pack_lanes(const std::vector<View>& views, int axis) {
  int lanes = std::min(8, 16 / static_cast<int>(size_of(views[0].dtype)));
  const auto fits = [&](const View& view) { return view.is_vectorizable(axis, lanes); };
  while (lanes > 1 && !std::ranges::all_of(views, fits)) lanes /= 2;
  return lanes;
}

Order replace_axis(const Order& order, int axis, int count) {
  Order result;
  for (const int old : order) {
    if (old != axis) result.push_back(old < axis ? old : old + count - 1);
    for (int part = 0; old == axis && part < count; ++part) result.push_back(axis + part);
  }
  return result;
}

void axis_constants(Kernel& kernel, std::string_view name, const Shape& numbers) {
  std::string cases;
  for (std::size_t axis = 0; axis < numbers.size(); ++axis) {
    cases += fmt::format("axis == {} ? {} : ", axis, numbers[axis]);
  }
  kernel.code(
      fmt::format("FOVEAL_DEVICE constexpr int {}(int axis) {{ return {}0; }}\n", name, cases));
}

void axis_values(Kernel& kernel, std::string_view name, const Shape& numbers) {
  for (std::size_t axis = 0; axis < numbers.size(); ++axis) {
    kernel.value(fmt::format("{}{}", name, axis), numbers[axis]);
  }
  define_lookup(kernel, "int", name, numbers.size());
}

void axis_reals(Kernel& kernel, std::string_view name, const std::vector<float>& numbers) {
  for (std::size_t axis = 0; axis < numbers.size(); ++axis) {
    kernel.real(fmt::format("{}{}", name, axis), numbers[axis]);
  }
  define_lookup(kernel, "float", name, numbers.size());
}

}  // namespace foveal::cuda
