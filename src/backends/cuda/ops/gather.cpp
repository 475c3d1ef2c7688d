// Operators that read or write at indices. All become one form, which indexing.cuh describes.
#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/ops/axes.h"
#include "backends/cuda/ops/reduce.h"
#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

struct Indexing {
  /// What a gather makes, or a scatter's updates.
  View items;
  /// The axes of `items`, and then the selected ones.
  View indexed;
  /// The axes of `items`, and then one along which lie the indices of one selection.
  View indices;

  int rank() const { return static_cast<int>(items.rank()); }
  std::int64_t depth() const { return indices.shape.back(); }
};

/// The same elements, with size 1 on the axes that only repeat them.
View without_repeats(View view, int begin, int end) {
  for (int axis = begin; axis < end; ++axis) {
    if (view.strides[axis] == 0) view.shape[axis] = 1;
  }
  return view;
}

/// Puts the axes in `order`, and merges them from `first` on.
void arrange(Indexing& indexing, const Order& order, int first) {
  std::vector<View> views{indexing.items, indexing.indexed, indexing.indices};
  for (View& view : views) {
    Order axes = row_major(view.rank());
    std::ranges::copy(order, axes.begin());
    view = view.permuted(axes);
  }
  int rank = first + coalesce_axes(views, first, indexing.rank());
  // A selection of one row keeps its axis, so that it needs no kernel of its own.
  if (rank == 1 && indexing.rank() > 1) {
    for (View& view : views) view = with_axis(view, 0);
    ++rank;
  }
  indexing = {views[0], without_repeats(views[1], 0, rank), without_repeats(views[2], first, rank)};
}

int lanes_of(const Indexing& indexing) {
  const int last = indexing.rank() - 1;
  if (indexing.indices.shape[last] > 1) return 1;
  return pack_lanes({indexing.items, indexing.indexed}, last);
}

void gather(Lowering& op, Indexing indexing) {
  arrange(indexing, indexing.items.order(), 0);
  const int lanes = lanes_of(indexing);
  op.launch(Kernel("backends/cuda/ops/gather.cuh", "gather")
                .reads("x", indexing.indexed)
                .reads("indices", indexing.indices)
                .writes("y", indexing.items)
                .constant("kDepth", indexing.depth())
                .constant("kLanes", lanes)
                .cover(indexing.items.count() / lanes));
}

/// Constant indices that step evenly select a view.
std::optional<View> gathered_view(const View& x, int axis, const Tensor& indices) {
  if (indices.shape().size() > 1) return {};
  Shape positions = to_vector<std::int64_t>(indices);
  const std::int64_t size = x.shape[axis];
  for (std::int64_t& position : positions) {
    if (position < -size || position >= size) {
      fail("index {} is out of range for axis {} of {}", position, axis, shape_text(x.shape));
    }
    if (position < 0) position += size;
  }
  const std::int64_t step = positions.size() > 1 ? positions[1] - positions[0] : 1;
  const auto uneven = [&](std::int64_t p, std::int64_t q) { return q - p != step; };
  if (step == 0 || std::ranges::adjacent_find(positions, uneven) != positions.end()) return {};
  const View view = x.sliced(axis, positions[0], std::ssize(positions), step);
  return indices.shape().empty() ? without_axis(view, axis) : view;
}

void lower_gather(Lowering& op) {
  const View x = op.input(0);
  const int axis = normalize_axis(op.node().get_int("axis", 0), x.rank());
  if (const Tensor* known = op.constant(1)) {
    if (const std::optional<View> view = gathered_view(x, axis, *known)) {
      op.alias(0, *view);
      return;
    }
  }
  View indices = op.input(1);
  const auto count = static_cast<int>(indices.rank());
  const View y = op.output(0, replace_axis(x.order(), axis, count), x.dtype);
  View indexed = move_axis(x, axis, static_cast<int>(x.rank()) - 1);
  for (int at = 0; at < static_cast<int>(y.rank()); ++at) {
    View& repeated = at >= axis && at < axis + count ? indexed : indices;
    repeated = with_axis(repeated, at, y.shape[at]);
  }
  gather(op, {y, indexed, with_axis(indices, static_cast<int>(y.rank()))});
}

/// The form of GatherElements and ScatterElements.
Indexing by_element(const View& items, const View& data, const View& indices, int axis) {
  const auto rank = static_cast<int>(data.rank());
  bool fits = indices.rank() == data.rank() && items.shape == indices.shape;
  for (int at = 0; fits && at < rank; ++at)
    fits = at == axis || indices.shape[at] <= data.shape[at];
  if (!fits) {
    fail("indices {} and elements {} do not fit data {} along axis {}", shape_text(indices.shape),
         shape_text(items.shape), shape_text(data.shape), axis);
  }
  View indexed = with_axis(move_axis(data, axis, rank - 1), axis);
  std::ranges::copy(items.shape, indexed.shape.begin());
  return {items, indexed, with_axis(indices, rank)};
}

/// The form of GatherND and ScatterND.
Indexing by_tuple(const View& items, View data, View indices, std::int64_t batch_axes) {
  const int listed = static_cast<int>(indices.rank()) - 1;
  const auto batch = static_cast<int>(batch_axes);
  const std::int64_t depth = indices.shape.back();
  const auto misfit = [&, data_shape = data.shape, indices_shape = indices.shape] {
    fail("indices {} and elements {} do not fit data {}", shape_text(indices_shape),
         shape_text(items.shape), shape_text(data_shape));
  };
  if (depth == 0) fail<Unsupported>("the tuples of indices are empty");
  if (batch < 0 || batch > listed || batch + depth > std::ssize(data.shape)) misfit();
  for (int moved = 0; moved < depth; ++moved) {
    data = move_axis(data, batch, static_cast<int>(data.rank()) - 1);
  }
  for (int at = batch; at < listed; ++at) data = with_axis(data, at, indices.shape[at]);
  const Shape shape(data.shape.begin(), data.shape.end() - depth);
  if (shape != items.shape ||
      !std::equal(shape.begin(), shape.begin() + listed, indices.shape.begin())) {
    misfit();
  }
  for (int at = listed; at < std::ssize(shape); ++at) indices = with_axis(indices, at, shape[at]);
  return {items, data, indices};
}

void lower_gather_elements(Lowering& op) {
  const View x = op.input(0);
  const int axis = normalize_axis(op.node().get_int("axis", 0), x.rank());
  gather(op, by_element(op.output(0, x.order(), x.dtype), x, op.input(1), axis));
}

void lower_gather_nd(Lowering& op) {
  const View x = op.input(0);
  const View y = op.output(0, row_major(op.output_shape(0).size()), x.dtype);
  gather(op, by_tuple(y, x, op.input(1), op.node().get_int("batch_dims", 0)));
}

/// In the order of scatter.cuh.
int reduction_of(const Node& node) {
  constexpr std::array<std::string_view, 5> kNames{"none", "add", "mul", "max", "min"};
  const std::string name = node.get_string("reduction", "none");
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end())
    fail<Unsupported>("reduction is \"{}\", expected one of {}", name, kNames);
  return static_cast<int>(found - kNames.begin());
}

/// Only updates that differ in `axis` can select the same element.
void scatter(Lowering& op, Indexing indexing, int axis, int reduction) {
  Order order = indexing.items.order();
  std::ranges::stable_partition(order, [&](int other) { return other == axis; });
  arrange(indexing, order, 1);
  const int lanes = lanes_of(indexing);
  const auto kernel = [&](std::string_view function) {
    Kernel result("backends/cuda/ops/scatter.cuh", function);
    result.reads("indices", indexing.indices)
        .constant("kDepth", indexing.depth())
        .constant("kLanes", lanes)
        .constant("kReduction", reduction);
    return result;
  };
  const View& updates = indexing.items;
  if (reduction != 0) {
    op.launch(kernel("accumulate")
                  .reads("updates", updates)
                  .writes("y", indexing.indexed)
                  .cover(updates.count() / updates.shape[0]));
    return;
  }

  // Along an axis on which the indices do not change, one claim serves every element.
  Shape claims = indexing.indexed.shape;
  std::copy_n(indexing.indices.shape.begin() + 1, indexing.rank() - 1, claims.begin() + 1);
  View last = op.scratch(DType::i32, claims);
  op.fill(last, -1);
  for (int at = 0; at < indexing.rank(); ++at) {
    if (claims[at] == 1) last.strides[at] = 0;
  }
  op.launch(
      kernel("claim").writes("last", last).cover(indexing.indices.count() / indexing.depth()));
  op.launch(kernel("replace")
                .reads("last", last)
                .reads("updates", updates)
                .writes("y", indexing.indexed)
                .cover(updates.count() / lanes));
}

void lower_scatter(Lowering& op) {
  const int reduction = reduction_of(op.node());
  const View data = op.input(0);
  View indices = op.input(1);
  View updates = op.input(2);
  if (updates.count() == 0) {
    op.alias(0, data);
    return;
  }
  // Constant data, such as a tensor of zeros, has no layout worth keeping.
  const bool follows_updates = op.constant(0) != nullptr && updates.rank() == data.rank();
  const Order order = follows_updates ? updates.order() : data.order();
  const DType wide = computed_type(data.dtype);
  // A reduction keeps its running result in the output, which must then not be fp16.
  const View y = reduction != 0
                     ? op.scratch(wide, data.shape, order)
                     : op.output(0, order, updates.dtype == data.dtype ? data.dtype : wide);
  int axis = 0;
  Indexing indexing;
  if (op.node().is("ScatterND")) {
    const int listed = static_cast<int>(indices.rank()) - 1;
    if (listed < 0) fail("the indices are a scalar, expected tuples");
    by_tuple(updates, y, indices, 0);
    Shape shape(updates.shape.begin() + listed, updates.shape.end());
    shape.insert(shape.begin(), indices.count() / indices.shape.back());
    indices = op.reshape(indices, {shape[0], indices.shape.back()});
    indexing = by_tuple(op.reshape(updates, shape), y, indices, 0);
  } else {
    axis = normalize_axis(op.node().get_int("axis", 0), data.rank());
    indexing = by_element(updates, y, indices, axis);
  }
  op.copy(data, y);
  scatter(op, indexing, axis, reduction);
  if (reduction != 0) op.alias(0, y);
}

void lower_max_unpool(Lowering& op) {
  const Node& node = op.node();
  const View x = op.input(0);
  const Shape window = node.get_ints("kernel_shape");
  const Shape steps = node.get_ints("strides", Shape(window.size(), 1));
  const Shape pads = node.get_ints("pads", Shape(2 * window.size(), 0));
  if (x.rank() != window.size() + 2 || steps.size() != window.size() ||
      pads.size() != 2 * window.size() || op.input_shape(1) != x.shape) {
    fail("the window {} or the indices do not fit the input {}", window, shape_text(x.shape));
  }
  Shape shape = x.shape;
  for (std::size_t axis = 0; axis < window.size(); ++axis) {
    shape[axis + 2] = (shape[axis + 2] - 1) * steps[axis] + window[axis] - pads[axis] -
                      pads[axis + window.size()];
  }
  // Runtimes differ on which of the two shapes the indices then count in.
  if (shape != op.output_shape(0)) fail<Unsupported>("output_shape is not {}", shape_text(shape));
  const View y = op.scratch(x.dtype, {element_count(shape)});
  op.fill(y, 0);
  const Shape flat{x.count()};
  scatter(op, by_element(op.reshape(x, flat), y, op.reshape(op.input(1), flat), 0), 0, 0);
  op.alias(0, op.reshape(y, shape));
}

const RegisterOperators kOperators{
    {"MaxUnpool",
     {"kernel_shape", "pads", "strides"},
     lower_max_unpool,
     "an `output_shape` other than the one that the window implies"},
    {"Gather", {"axis"}, lower_gather},
    {"GatherElements", {"axis"}, lower_gather_elements},
    {"GatherND", {"batch_dims"}, lower_gather_nd, "empty index tuples"},
    {"Scatter", {"axis"}, lower_scatter},
    {"ScatterElements", {"axis", "reduction"}, lower_scatter, "the reduction `mean`"},
    {"ScatterND", {"reduction"}, lower_scatter, "the reduction `mean`; empty index tuples"},
};

}  // namespace
}  // namespace foveal::cuda
