#include "gpu/view.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "core/error.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

struct Range {
  std::int64_t first;
  std::int64_t last;

  bool misses(const Range& other) const { return last < other.first || other.last < first; }
};

/// Where the view's elements fall modulo `period`, if that is one run.
std::optional<Range> residues(const View& view, std::int64_t period) {
  Range range{view.offset % period, view.offset % period};
  for (std::size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == 1 || view.strides[axis] % period == 0) continue;
    if (view.strides[axis] < 0) return std::nullopt;
    range.last += (view.shape[axis] - 1) * view.strides[axis];
  }
  return range.last < period ? std::optional(range) : std::nullopt;
}

Range span_of(const View& view) {
  Range range{view.offset, view.offset};
  for (std::size_t axis = 0; axis < view.rank(); ++axis) {
    (view.strides[axis] < 0 ? range.first : range.last) +=
        (view.shape[axis] - 1) * view.strides[axis];
  }
  return range;
}

}  // namespace

Order row_major(std::size_t rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order channels_last(std::size_t rank) {
  Order order = row_major(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

View View::over(std::shared_ptr<Buffer> buffer, DType dtype, Shape shape, const Order& order) {
  View view{.buffer = std::move(buffer), .dtype = dtype, .shape = std::move(shape)};
  view.buffer->bytes = element_count(view.shape) * size_of(dtype);
  view.strides.resize(view.rank());
  std::int64_t stride = 1;
  for (std::size_t place = view.rank(); place-- > 0;) {
    view.strides[order[place]] = stride;
    stride *= std::max<std::int64_t>(view.shape[order[place]], 1);
  }
  return view;
}

std::int64_t View::count() const { return element_count(shape); }

std::int64_t View::extent() const { return count() == 0 ? 0 : span_of(*this).last + 1; }

Order View::order() const {
  Order order = row_major(rank());
  // An axis of size 1 has the stride of the axis outside it, and must stay inside that one.
  std::ranges::stable_sort(order, [this](int a, int b) {
    return std::pair(std::abs(strides[a]), shape[a] > 1) >
           std::pair(std::abs(strides[b]), shape[b] > 1);
  });
  return order;
}

bool View::is_dense(const Order& order) const {
  if (count() == 0) return true;
  std::int64_t stride = 1;
  for (std::size_t place = rank(); place-- > 0;) {
    const int axis = order[place];
    if (shape[axis] != 1 && strides[axis] != stride) return false;
    stride *= shape[axis];
  }
  return true;
}

bool View::is_vectorizable(int axis, int lanes) const {
  if (lanes == 1) return true;
  if (strides[axis] != 1 || shape[axis] % lanes != 0 || offset % lanes != 0) return false;
  for (std::size_t other = 0; other < rank(); ++other) {
    if (other != axis && shape[other] > 1 && strides[other] % lanes != 0) return false;
  }
  return true;
}

View View::permuted(const std::vector<int>& axes) const {
  View view = *this;
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    view.shape[axis] = shape[axes[axis]];
    view.strides[axis] = strides[axes[axis]];
  }
  return view;
}

View View::sliced(int axis, std::int64_t start, std::int64_t count, std::int64_t step) const {
  View view = *this;
  if (count > 0) view.offset += start * strides[axis];
  view.shape[axis] = count;
  if (count > 1) view.strides[axis] *= step;
  return view;
}

View View::broadcast_to(const Shape& target) const {
  const auto refuse = [&] {
    fail("cannot broadcast {} to {}", shape_text(shape), shape_text(target));
  };
  if (rank() > target.size()) refuse();
  View view{buffer, dtype, target, Shape(target.size(), 0), offset};
  const std::size_t added = target.size() - rank();
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] == target[added + axis]) {
      view.strides[added + axis] = strides[axis];
    } else if (shape[axis] != 1) {
      refuse();
    }
  }
  return view;
}

std::optional<View> View::reshaped(const Shape& target) const {
  if (target == shape) return *this;
  if (element_count(target) != count()) {
    fail("cannot reshape {} to {}", shape_text(shape), shape_text(target));
  }
  View view{buffer, dtype, target, row_major_strides(target), offset};
  if (count() <= 1) return view;

  // Each run of axes that one stride crosses must be cut into whole axes of the target.
  std::vector<View> runs{*this};
  coalesce(runs);
  auto run = static_cast<int>(runs[0].rank());
  std::int64_t left = 1;
  std::int64_t stride = 1;
  for (std::size_t axis = target.size(); axis-- > 0;) {
    if (left == 1 && target[axis] > 1) {
      --run;
      left = runs[0].shape[run];
      stride = runs[0].strides[run];
    }
    if (left % target[axis] != 0) return std::nullopt;
    view.strides[axis] = stride;
    stride *= target[axis];
    left /= target[axis];
  }
  // A batch of 1 stays outermost, as a larger one would be.
  const Range span = span_of(*this);
  if (target[0] == 1 && view.strides[0] <= span.last - span.first) {
    view.strides[0] = round_up(span.last - span.first + 1, 8);
  }
  return view;
}

bool View::same_as(const View& other) const {
  if (buffer != other.buffer || dtype != other.dtype || offset != other.offset ||
      shape != other.shape) {
    return false;
  }
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != other.strides[axis]) return false;
  }
  return true;
}

bool View::may_overlap(const View& other) const {
  if (buffer != other.buffer || count() == 0 || other.count() == 0) return false;
  if (dtype != other.dtype) return true;
  if (span_of(*this).misses(span_of(other))) return false;
  return std::ranges::none_of(strides, [&](std::int64_t period) {
    if (period <= 1) return false;
    const auto mine = residues(*this, period);
    const auto theirs = residues(other, period);
    return mine && theirs && mine->misses(*theirs);
  });
}

void coalesce(std::vector<View>& views) {
  const Shape shape = views[0].shape;
  std::size_t kept = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const bool merges = kept > 0 && views[0].shape[kept - 1] * shape[axis] <= INT32_MAX &&
                        std::ranges::all_of(views, [&](const View& view) {
                          return view.strides[kept - 1] == view.strides[axis] * shape[axis];
                        });
    if (!merges) ++kept;
    for (View& view : views) {
      view.shape[kept - 1] = merges ? view.shape[kept - 1] * shape[axis] : shape[axis];
      view.strides[kept - 1] = view.strides[axis];
    }
  }
  for (View& view : views) {
    view.shape.resize(kept);
    view.strides.resize(kept);
    if (kept == 0) view.shape = view.strides = {1};
  }
}

}  // namespace foveal::cuda
