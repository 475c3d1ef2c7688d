// Detect and EfficientNMS_TRT: one kernel ranks the rows, and one keeps the best of each image.
#include "vision/detect.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <string>

#include "backends/cuda/lowering.h"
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
  lowering.launch(kernel_over(scores, "vision/rank_rows.cuh", "rank_rows")
                      .writes("ranks", ranks)
                      .constant("kLanes", lanes)
                      .constant("kTeam", team)
                      .block(kRankThreads)
                      .grid(view.shape[0] * ceil_div(ranks.shape[2], kRankThreads / team)));
  return ranks;
}

/// Launches the first kernel, and returns the second for its caller to complete.
Kernel keep_best(Lowering& lowering, const Scores& scores, std::string_view function, int capacity,
                 bool own_ids, bool anchored) {
  const std::int64_t images = scores.classes.shape[0];
  const View ranks = rank_rows(lowering, scores);
  const Shape contenders{images, capacity, sizeof(vision::Contender) / sizeof(std::int32_t)};
  return kernel_over(scores, "vision/keep_best.cuh", function)
      .reads("ranks", ranks)
      .writes("earlier", lowering.scratch(DType::i32, contenders))
      .constant("kOwnIds", own_ids ? 1 : 0)
      .constant("kAnchored", anchored ? 1 : 0)
      .block(kKeepThreads, 1)
      .grid(images);
}

void lower_detect(Lowering& lowering) {
  const Detect op = Detect::from_node(lowering.node());
  const std::int64_t images = lowering.input_shape(Detect::kTable)[0];
  const std::int64_t rows = op.rows_in(lowering.input_shape(Detect::kBoxes), images);
  const View out = lowering.output(0);
  if (rows == 0) return lowering.fill(out, 0);

  // `count` columns as [B,N,count], or with 0 all that follow.
  const auto field = [&](Detect::Input input, vision::Field place, std::int64_t count) {
    const View whole = lowering.input(input);
    const std::int64_t width = whole.count() / (images * rows);
    const View view = op.columns_first
                          ? lowering.reshape(whole, {images, width, rows}).permuted({0, 2, 1})
                          : lowering.reshape(whole, {images, rows, width});
    return view.sliced(2, place.column, count > 0 ? count : width - place.column);
  };
  Scores scores{.rule = op.rule,
                .classes = field(Detect::kScores, op.scores, op.classes),
                .table = lowering.dense(lowering.input(Detect::kTable), row_major(2))};
  if (lowering.has_input(Detect::kObjectness)) {
    scores.objectness = field(Detect::kObjectness, op.objectness, 1);
  }
  const bool own_ids = lowering.has_input(Detect::kClassIds);
  const vision::Size canvas = vision::canvas_size(lowering.input_shape(Detect::kCanvas));
  const bool direct = out.is_dense(row_major(3)) && out.is_vectorizable(2, 4);
  const View packed = direct ? out : lowering.scratch(DType::i32, out.shape);
  Kernel kernel = keep_best(lowering, scores, "detect", op.capacity, own_ids, false);
  kernel.reads("boxes", field(Detect::kBoxes, op.boxes, 4))
      .writes("out", packed)
      .value("capacity", op.capacity)
      .value("canvas_width", canvas.width)
      .value("canvas_height", canvas.height);
  if (own_ids) kernel.reads("class_ids", field(Detect::kClassIds, op.class_ids, 1));
  lowering.launch(std::move(kernel));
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
  Kernel kernel = keep_best(lowering, scores, "efficient_nms", op.capacity, false, anchored);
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
     {"columns", "classes", "columns_first", "rule", "capacity", "dense_boxes"},
     lower_detect},
    {"foveal.EfficientNMS_TRT",
     {"score_threshold", "iou_threshold", "max_output_boxes", "background_class",
      "score_activation", "box_coding", "class_agnostic"},
     lower_efficient_nms}};

}  // namespace
}  // namespace foveal::cuda
