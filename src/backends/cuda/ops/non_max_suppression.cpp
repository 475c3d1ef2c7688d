#include <algorithm>

#include "backends/cuda/eager/sized.h"
#include "backends/cuda/ops/sort.h"
#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "vision/overlap_math.h"

namespace foveal::cuda {
namespace {

/// A matrix of this many boxes takes 128 MiB.
constexpr std::int64_t kMostBoxes = 32768;

template <class T>
std::optional<T> scalar_input(Lowering& op, std::size_t index) {
  if (!op.has_input(index)) return std::nullopt;
  const std::vector<T> values = to_vector<T>(op.host_input(index));
  if (values.size() != 1) fail("input {} has {} elements, not 1", index, values.size());
  return values[0];
}

struct Suppression {
  View boxes;
  View scores;
  bool centred = false;
  float most_overlap = 0;
  std::optional<float> least_score;
  View kept;
  View counts;

  std::int64_t problems() const { return scores.shape[0] * scores.shape[1]; }
  std::int64_t count() const { return scores.shape[2]; }

  Kernel reading_boxes(std::string_view file, std::string_view function) const {
    return Kernel(file, function)
        .reads("boxes", boxes)
        .reads("scores", scores)
        .value("centred", centred ? 1 : 0)
        .value("filters", least_score ? 1 : 0)
        .real("least_score", least_score.value_or(0))
        .exact_math();
  }

  void by_block(Lowering& op) const {
    constexpr std::int64_t kWords = sizeof(vision::Contender) / sizeof(float);
    op.launch(reading_boxes("backends/cuda/ops/suppress_by_block.cuh", "suppress_by_block")
                  .real("most_overlap", most_overlap)
                  .writes("earlier", op.scratch(DType::u32, {problems(), kept.shape[1], kWords}))
                  .writes("kept", kept)
                  .writes("counts", counts)
                  .grid(problems()));
  }

  void by_matrix(Lowering& op) const {
    constexpr std::string_view kFile = "backends/cuda/ops/suppress_by_matrix.cuh";
    constexpr std::string_view kSortFile = "backends/cuda/ops/sort_boxes.cuh";
    constexpr int kComparers = 256;
    const View order = op.scratch(DType::i32, {problems(), count()});
    const View sorted = op.scratch(DType::f32, {problems(), count(), 4});
    const View beaten_by = op.scratch(DType::u32, {problems(), ceil_div(count(), 32), count()});
    sort_rows(
        op, {problems(), count(), count()}, reading_boxes(kSortFile, "sort_boxes"),
        reading_boxes(kSortFile, "merge_boxes").writes("order", order).writes("sorted", sorted));
    op.launch(Kernel(kFile, "compare_boxes")
                  .reads("order", order)
                  .reads("sorted", sorted)
                  .writes("beaten_by", beaten_by)
                  .real("most_overlap", most_overlap)
                  .exact_math()
                  .block(kComparers)
                  .grid(ceil_div(count(), kComparers), beaten_by.shape[1], problems()));
    op.launch(Kernel(kFile, "settle_boxes")
                  .reads("order", order)
                  .reads("beaten_by", beaten_by)
                  .writes("kept", kept)
                  .writes("counts", counts)
                  .block(1024)
                  .grid(problems()));
  }
};

void lower_non_max_suppression(Lowering& op) {
  const Shape& boxes = op.input_shape(0);
  const Shape& scores = op.input_shape(1);
  if (scores.size() != 3 || boxes != Shape{scores[0], scores[2], 4}) {
    fail("boxes {} and scores {} are not [B,N,4] and [B,C,N]", shape_text(boxes),
         shape_text(scores));
  }
  const std::int64_t limit = scalar_input<std::int64_t>(op, 2).value_or(0);
  Suppression work{op.input(0), op.input(1), op.node().get_int("center_point_box", 0) != 0,
                   scalar_input<float>(op, 3).value_or(0), scalar_input<float>(op, 4)};
  if (!(work.most_overlap >= 0 && work.most_overlap <= 1)) {
    fail("iou_threshold is {}, not between 0 and 1", work.most_overlap);
  }
  if (limit <= 0 || work.scores.count() == 0) {
    op.set_output_shape(0, {0, 3});
    op.output(0);
    return;
  }

  work.kept = op.scratch(DType::i32, {work.problems(), std::min(limit, work.count())});
  work.counts = make_counts(op, work.problems());
  // One block takes time in proportion to candidates times survivors.
  if (limit > 512 && work.problems() <= 8 && work.problems() * work.count() <= kMostBoxes) {
    work.by_matrix(op);
  } else {
    work.by_block(op);
  }
  when_counted(op, work.counts,
               [kept = work.kept, counts = work.counts, classes = scores[1]](Lowering& sized,
                                                                             std::int64_t total) {
                 sized.set_output_shape(0, {total, 3});
                 sized.launch(Kernel("backends/cuda/ops/non_max_suppression.cuh", "list_survivors")
                                  .reads("kept", kept)
                                  .reads("counts", counts)
                                  .writes("y", sized.output(0))
                                  .value("classes", classes)
                                  .grid(counts.shape[0]));
               });
}

const RegisterOperators kOperators{
    {"NonMaxSuppression", {"center_point_box"}, lower_non_max_suppression}};

}  // namespace
}  // namespace foveal::cuda
