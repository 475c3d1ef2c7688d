// Sorting, and TopK.
#include "backends/cuda/ops/sort.h"

#include <algorithm>
#include <bit>

#include "core/shape.h"

namespace foveal::cuda {
namespace {

constexpr std::int64_t kTile = 1024;
constexpr std::int64_t kWays = 16;

void lower_top_k(Lowering& op) {
  const View x = op.input(0);
  const int axis = normalize_axis(op.node().get_int("axis", -1), x.rank());
  const Shape& shape = op.output_shape(op.has_output(0) ? 0 : 1);
  const auto result = [&](std::size_t index, DType dtype) {
    return op.has_output(index) ? op.output(index, row_major(x.rank()), dtype)
                                : op.scratch(dtype, shape);
  };
  Order axis_last = row_major(x.rank());
  std::rotate(axis_last.begin() + axis, axis_last.begin() + axis + 1, axis_last.end());

  constexpr std::string_view kFile = "backends/cuda/ops/top_k.cuh";
  Kernel sort(kFile, "top_k_sort");
  sort.reads("x", x.permuted(axis_last)).value("largest", op.node().get_int("largest", 1));
  Kernel merge(kFile, "top_k_merge");
  merge.reads("x", x.permuted(axis_last))
      .writes("values", result(0, x.dtype).permuted(axis_last))
      .writes("indices", result(1, DType::i64).permuted(axis_last));
  sort_rows(op, {x.count() / x.shape[axis], x.shape[axis], shape[axis], size_of(x.dtype) == 8},
            std::move(sort), merge);
}

const RegisterOperators kOperators{{"TopK", {"axis", "k", "largest", "sorted"}, lower_top_k}};

}  // namespace

void sort_rows(Lowering& op, const SortSize& size, Kernel sort, const Kernel& merge) {
  const std::int64_t words = size.wide ? 2 : 1;
  const auto make_runs = [&](std::int64_t runs, std::int64_t length) {
    return op.scratch(DType::u64, {size.rows, runs, std::min(length, size.keep), words});
  };
  const auto declare = [&](Kernel& kernel) -> Kernel& {
    return kernel.constant("kRankWords", words).constant("kTile", kTile).constant("kWays", kWays);
  };

  const auto width = std::bit_ceil<std::uint64_t>(std::min(size.length, kTile));
  const int width_bits = std::countr_zero(width);
  View runs = make_runs(ceil_div(size.length, kTile), std::int64_t{1} << width_bits);
  op.launch(declare(sort)
                .writes("to", runs)
                .value("length", size.length)
                .value("width_bits", width_bits)
                .block(kTile / 2)
                .grid(ceil_div(size.rows * runs.shape[1], kTile >> width_bits)));

  for (bool is_last = false; !is_last;) {
    is_last = runs.shape[1] <= kWays;
    const View merged = make_runs(ceil_div(runs.shape[1], kWays), runs.shape[2] * kWays);
    Kernel pass = merge;
    op.launch(declare(pass)
                  .reads("from", runs)
                  .writes("to", merged)
                  .block(128)
                  .cover(runs.count() / words));
    runs = merged;
  }
}

}  // namespace foveal::cuda
