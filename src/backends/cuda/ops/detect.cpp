// Detect and EfficientNMS_TRT: one kernel ranks the rows, and one keeps the best of each image.
#include "vision/detect.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "backends/cuda/ops/head_views.h"
#include "core/error.h"
#include "core/shape.h"
#include "vision/efficient_nms.h"
#include "vision/nodes.h"

namespace foveal::cuda {
namespace {

using vision::Detect;

constexpr int kRankThreads = 256;
constexpr int kKeepThreads = 512;

/// What both kernels read.
struct Scores {
  vision::Decoding rule;
  /// [B,N,C] and [B,N,1].
  View classes;
  std::optional<View> objectness;
  /// Gives the threshold, if there is one.
  std::optional<View> table;
  float min_score = 0;
  /// [B,N,1], for a head that names its classes itself.
  std::optional<View> class_ids;
  std::vector<std::int64_t> wanted;
};

/// `decoding()`, which the compiler folds into every branch that depends on it.
std::string decoding_source(const vision::Decoding& rule) {
  std::string source =
      "#include \"vision/decode_math.h\"\n"
      "FOVEAL_DEVICE foveal::vision::Decoding decoding() {\n"
      "  foveal::vision::Decoding rule;\n";
  vision::for_each_member(rule, [&](const char* name, auto member) {
    source += fmt::format("  rule.{0} = static_cast<decltype(rule.{0})>({1});\n", name,
                          static_cast<double>(member));
  });
  return source + "  return rule;\n}\n";
}

Kernel kernel_over(const Scores& scores, std::string_view file, std::string_view function) {
  Kernel kernel(file, function);
  kernel.reads("scores", scores.classes)
      .constant("kClasses", scores.classes.shape[2])
      .constant("kHasObjectness", scores.objectness ? 1 : 0)
      .constant("kHasTable", scores.table ? 1 : 0)
      .code(decoding_source(scores.rule))
      .code(wanted_source(scores.wanted))
      .exact_math();
  if (scores.objectness) kernel.reads("objectness", *scores.objectness);
  if (scores.table) return kernel.reads("table", *scores.table);
  return kernel.real("min_score", scores.min_score);
}

View rank_rows(Lowering& lowering, const Scores& scores) {
  const View& view = scores.classes;
  const std::int64_t classes = view.shape[2];
  int lanes = static_cast<int>(16 / size_of(view.dtype));
  while (lanes > 1 && (classes % lanes != 0 || !view.is_vectorizable(2, lanes))) lanes /= 2;
  // Where a row is contiguous, its team takes it in about five loads a lane. Where rows are
  // neighbours instead, a small team leaves each of a warp's loads whole sectors.
  const std::uint64_t most = view.strides[2] == 1 ? 32 : size_of(view.dtype);
  const auto team = static_cast<std::int64_t>(
      std::min(std::bit_ceil<std::uint64_t>(ceil_div(classes / lanes, 6)), most));
  View ranks = lowering.scratch(DType::i32, {view.shape[0], 2, round_up(view.shape[1], 4)});
  const bool filters_ids = scores.class_ids && !scores.wanted.empty();
  Kernel kernel = kernel_over(scores, "vision/rank_rows.cuh", "rank_rows");
  if (filters_ids) kernel.reads("class_ids", *scores.class_ids);
  lowering.launch(kernel.writes("ranks", ranks)
                      .constant("kFiltersIds", filters_ids ? 1 : 0)
                      .constant("kLanes", lanes)
                      .constant("kTeam", team)
                      .block(kRankThreads)
                      .grid(view.shape[0] * ceil_div(ranks.shape[2], kRankThreads / team)));
  return ranks;
}

/// A kernel in which a block takes one image's candidates.
Kernel over_candidates(const Scores& scores, const View& ranks, std::string_view file,
                       std::string_view function, bool anchored = false) {
  Kernel kernel = kernel_over(scores, file, function);
  if (scores.class_ids) kernel.reads("class_ids", *scores.class_ids);
  return kernel.reads("ranks", ranks)
      .constant("kOwnIds", scores.class_ids ? 1 : 0)
      .constant("kAnchored", anchored ? 1 : 0)
      .block(kKeepThreads, 1)
      .grid(ranks.shape[0]);
}

/// The second kernel, for its caller to complete.
Kernel keep_best(Lowering& lowering, const Scores& scores, const View& ranks,
                 std::string_view function, int capacity, bool anchored) {
  const Shape contenders{ranks.shape[0], capacity,
                         sizeof(vision::Contender) / sizeof(std::int32_t)};
  return over_candidates(scores, ranks, "vision/keep_best.cuh", function, anchored)
      .writes("earlier", lowering.scratch(DType::i32, contenders));
}

/// Sets the ranks of the rotated boxes that lose to 0. `list` already reads the boxes and angles.
void suppress_rotated(Lowering& lowering, const Scores& scores, const View& ranks, Kernel list) {
  const std::int64_t images = ranks.shape[0];
  const View contenders = lowering.scratch(
      DType::i32,
      {images, ranks.shape[2], sizeof(vision::RotatedContender) / sizeof(std::int32_t)});
  const View counts = lowering.scratch(DType::i32, {images});
  lowering.launch(list.writes("list", contenders).writes("counts", counts));
  lowering.launch(kernel_over(scores, "vision/suppress_rotated.cuh", "suppress_rotated")
                      .reads("list", contenders)
                      .reads("counts", counts)
                      .writes("ranks", ranks)
                      .constant("kOwnIds", 0)
                      .constant("kAnchored", 0)
                      .grid(ceil_div(2 * lowering.target().multiprocessors, images), images));
}

void lower_detect(Lowering& lowering) {
  const Detect op = Detect::from_node(lowering.node());
  const vision::HeadShape head(lowering.input_shape(Detect::kBoxes),
                               lowering.input_shape(Detect::kTable)[0], op.columns_first);
  const View out = lowering.output(0);
  if (head.rows == 0) return lowering.fill(out, 0);

  const auto field = [&](Detect::Input input, vision::Field place, std::int64_t count) {
    return field_view(lowering, head, input, place, count);
  };
  Scores scores{.rule = op.rule,
                .classes = field(Detect::kScores, op.scores, op.classes),
                .table = lowering.dense(lowering.input(Detect::kTable), row_major(2)),
                .wanted = op.wanted};
  if (lowering.has_input(Detect::kObjectness)) {
    scores.objectness = field(Detect::kObjectness, op.objectness, 1);
  }
  if (lowering.has_input(Detect::kClassIds)) {
    scores.class_ids = field(Detect::kClassIds, op.class_ids, 1);
  }
  const View ranks = rank_rows(lowering, scores);
  const View boxes = field(Detect::kBoxes, op.boxes, 4);
  const vision::Size canvas = vision::canvas_size(lowering.input_shape(Detect::kCanvas));
  const auto with_boxes = [&](Kernel kernel) -> Kernel {
    return kernel.reads("boxes", boxes)
        .value("canvas_width", canvas.width)
        .value("canvas_height", canvas.height);
  };
  if (op.suppresses_rotated()) {
    const Kernel list =
        over_candidates(scores, ranks, "vision/suppress_rotated.cuh", "list_rotated");
    suppress_rotated(lowering, scores, ranks,
                     with_boxes(list).reads("angles", field(Detect::kAngle, op.angle, 1)));
    scores.rule.suppression = vision::Suppression::none;
  }
  const bool direct = out.is_dense(row_major(3)) && out.is_vectorizable(2, 4);
  const View packed = direct ? out : lowering.scratch(DType::i32, out.shape);
  lowering.launch(with_boxes(keep_best(lowering, scores, ranks, "detect", op.capacity, false))
                      .writes("out", packed)
                      .value("capacity", op.capacity));
  if (!direct) lowering.copy(packed, out);
}

void lower_efficient_nms(Lowering& lowering) {
  const auto op = vision::EfficientNms::from_node(lowering.node());
  const Shape& shape = lowering.input_shape(1);
  const std::int64_t images = shape[0];
  const std::int64_t rows = shape[1];
  const std::int64_t classes = shape[2];
  const DType dtype = lowering.input_value(0).dtype.value_or(DType::f32);
  const auto output = [&](std::size_t index, DType type, const Shape& size) {
    return lowering.has_output(index) ? lowering.output(index, row_major(size.size()), type)
                                      : lowering.scratch(type, size);
  };
  const std::array outputs{
      output(0, DType::i32, {images, 1}), output(1, dtype, {images, op.capacity, 4}),
      output(2, dtype, {images, op.capacity}), output(3, DType::i32, {images, op.capacity})};
  if (rows * classes == 0) {
    for (const View& view : outputs) lowering.fill(view, 0);
    return;
  }

  const Scores scores{.rule = op.rule,
                      .classes = lowering.reshape(lowering.input(1), {images, rows, classes}),
                      .min_score = op.min_score};
  const View given = lowering.input(0);
  const View boxes =
      lowering.reshape(given, {images, rows, given.count() / (images * rows * 4), 4});
  const bool anchored = lowering.has_input(2);
  Kernel kernel = keep_best(lowering, scores, rank_rows(lowering, scores), "efficient_nms",
                            op.capacity, anchored);
  kernel.reads("boxes", boxes.broadcast_to({images, rows, classes, 4}))
      .writes("out_count", outputs[0])
      .writes("out_boxes", outputs[1])
      .writes("out_scores", outputs[2])
      .writes("out_classes", outputs[3])
      .real("max_overlap", op.max_overlap)
      .value("logits", op.logits ? 1 : 0);
  if (anchored) kernel.reads("anchors", lowering.input(2).broadcast_to({images, rows, 4}));
  lowering.launch(std::move(kernel));
}

const RegisterOperators kDetection{
    {"foveal.Detect",
     {"columns", "classes", "columns_first", "rule", "wanted", "capacity", "dense_boxes"},
     lower_detect},
    {"foveal.EfficientNMS_TRT",
     {"score_threshold", "iou_threshold", "max_output_boxes", "background_class",
      "score_activation", "box_coding", "class_agnostic"},
     lower_efficient_nms}};

}  // namespace
}  // namespace foveal::cuda
