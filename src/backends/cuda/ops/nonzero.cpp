// NonZero, Compress and Range.
#include <algorithm>

#include "backends/cuda/eager/sized.h"
#include "core/error.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

constexpr std::string_view kFile = "backends/cuda/ops/nonzero.cuh";
constexpr std::int64_t kThreads = 256;
/// Each block sums the counts of those before it, and the host all of them.
constexpr std::int64_t kMostBlocks = 1024;

/// The first half of a search for the elements of `x` that are not zero.
struct Search {
  View x;
  View counts;
  std::int64_t rounds;

  Search(Lowering& op, View searched)
      : x(std::move(searched)),
        rounds(std::max<std::int64_t>(ceil_div(x.count(), kThreads * kMostBlocks), 1)) {
    if (x.count() > INT32_MAX) fail<Unsupported>("more than 2^31 elements");
    counts = make_counts(op, ceil_div(x.count(), kThreads * rounds));
    op.launch(kernel("count_nonzero").writes("counts", counts));
  }

  /// Writes their indices, a row for each axis.
  void list(Lowering& op, const View& indices) const {
    if (indices.count() == 0) return;
    op.launch(kernel("list_nonzero").reads("counts", counts).writes("y", indices));
  }

  Kernel kernel(std::string_view function) const {
    return Kernel(kFile, function).reads("x", x).value("rounds", rounds).grid(counts.shape[0]);
  }
};

void lower_nonzero(Lowering& op) {
  const View x = op.input(0);
  // As in NumPy and ONNX Runtime, a scalar counts as a list of one.
  const Search search(op, x.rank() == 0 ? x.broadcast_to({1}) : x);
  when_counted(op, search.counts, [search](Lowering& sized, std::int64_t total) {
    sized.set_output_shape(0, {static_cast<std::int64_t>(search.x.rank()), total});
    search.list(sized, sized.output(0));
  });
}

void lower_compress(Lowering& op) {
  View x = op.input(0);
  if (!op.node().has("axis")) x = op.reshape(x, {x.count()});
  const int axis = normalize_axis(op.node().get_int("axis", 0), x.rank());
  const View condition = op.reshape(op.input(1), {element_count(op.input_shape(1))});
  const Search search(op, condition.sliced(0, 0, std::min(condition.count(), x.shape[axis])));
  when_counted(op, search.counts, [search, x, axis](Lowering& sized, std::int64_t total) {
    Shape shape = x.shape;
    shape[axis] = total;
    sized.set_output_shape(0, shape);
    const View y = sized.output(0, row_major(x.rank()), x.dtype);
    const View chosen = sized.scratch(DType::i64, {1, total});
    search.list(sized, chosen);
    sized.launch(Kernel(kFile, "compress")
                     .reads("x", x)
                     .reads("chosen", chosen)
                     .writes("y", y)
                     .value("axis", axis)
                     .cover(y.count()));
  });
}

void lower_range(Lowering& op) {
  const View y = op.output(0);
  op.launch(Kernel(kFile, "range")
                .reads("start", op.input(0))
                .reads("delta", op.input(2))
                .writes("y", y)
                .cover(y.count()));
}

const RegisterOperators kOperators{{"NonZero", {}, lower_nonzero},
                                   {"Compress", {"axis"}, lower_compress},
                                   {"Range", {"stash_type"}, lower_range}};

}  // namespace
}  // namespace foveal::cuda
