#include "backends/cuda/ops/matmul.h"

#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

#include "backends/cuda/ops/axes.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

// As in matmul_tile.cuh and matmul_halves.cuh.
constexpr std::int64_t kTile = 64;
constexpr std::size_t kSharedTileBytes = kTile * (kTile + 8) * 2;

View transposed(const View& view) {
  const int last = static_cast<int>(view.rank()) - 1;
  return move_axis(view, last, last - 1);
}

/// Do the elements of a row lie closer together than those of a column?
bool runs_along_rows(const View& view) {
  const std::size_t last = view.rank() - 1;
  if (view.shape[last] == 1 || view.shape[last - 1] == 1) return view.shape[last] > 1;
  return std::abs(view.strides[last]) <= std::abs(view.strides[last - 1]);
}

/// Whole packs or none, so that few sizes need a kernel of their own.
int factor_lanes(const View& view) {
  const int last = static_cast<int>(view.rank()) - 1;
  return view.is_vectorizable(runs_along_rows(view) ? last : last - 1, 8) ? 8 : 1;
}

}  // namespace

void batched_matmul(Lowering& op, View a, View b, View y, float scale) {
  b = transposed(b);
  if (!runs_along_rows(y)) {
    std::swap(a, b);
    y = transposed(y);
  }
  std::vector<View> views{std::move(a), std::move(b), std::move(y)};
  const int given_batch = static_cast<int>(views[2].rank()) - 2;
  for (View& view : views) {
    Shape shape = views[2].shape;
    std::copy(view.shape.end() - 2, view.shape.end(), shape.end() - 2);
    view = view.broadcast_to(shape);
  }
  const int batch = coalesce_axes(views, 0, given_batch);
  const Shape& shape = views[2].shape;

  const bool halves = op.precision() == Precision::fp16 && views[0].dtype == DType::f16 &&
                      views[1].dtype == DType::f16;
  Kernel kernel = halves ? Kernel("backends/cuda/ops/matmul_halves.cuh", "multiply_halves")
                         : Kernel("backends/cuda/ops/matmul_plain.cuh", "multiply_plain");
  if (halves) {
    kernel.constant("kALanes", factor_lanes(views[0]))
        .constant("kBLanes", factor_lanes(views[1]))
        .constant("kYLanes", views[2].is_vectorizable(batch + 1, 2) ? 2 : 1)
        .shared(2 * kSharedTileBytes);
  }
  op.launch(kernel.reads("a", views[0])
                .reads("b", views[1])
                .writes("y", views[2])
                .constant("kAAlongDepth", runs_along_rows(views[0]))
                .constant("kBAlongDepth", runs_along_rows(views[1]))
                .real("scale", scale)
                .block(256)
                .grid(element_count(std::span(shape).first(batch)) * ceil_div(shape[batch], kTile) *
                      ceil_div(shape[batch + 1], kTile)));
}

}  // namespace foveal::cuda
