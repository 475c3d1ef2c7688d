// Instances and ResizeMap, which write to the images' payloads. A plan does not know the pictures'
// sizes, so each kernel has a fixed number of blocks, which share the work that they find.
#include <algorithm>
#include <optional>
#include <utility>

#include "backends/cuda/ops/head_views.h"
#include "core/shape.h"
#include "vision/instances.h"
#include "vision/nodes.h"
#include "vision/resize_map.h"

namespace foveal::cuda {
namespace {

using vision::Instances;
using vision::MaskKind;
using vision::ResizeMap;

/// The blocks that each image gets. A batch's pictures may differ greatly in their work.
std::int64_t blocks_an_image(const Lowering& lowering, std::int64_t images, int per_sm) {
  const std::int64_t sms = lowering.target().multiprocessors;
  return std::max(sms * per_sm / images, ceil_div(sms, 2));
}

/// Both operators' first inputs are the table and the canvas.
Kernel payload_kernel(Lowering& lowering, const View& table, std::string_view file,
                      std::string_view function) {
  const vision::Size canvas = vision::canvas_size(lowering.input_shape(1));
  Kernel kernel(file, function);
  return kernel.reads("table", table)
      .value("canvas_width", canvas.width)
      .value("canvas_height", canvas.height)
      .exact_math();
}

void lower_instances(Lowering& lowering) {
  Instances op = Instances::from_node(lowering.node());
  const vision::HeadShape head(lowering.input_shape(Instances::kBoxes),
                               lowering.input_shape(Instances::kTable)[0], op.columns_first);
  // With no rows there are no detections, and the payload is only its header.
  if (head.rows == 0) op = {};
  const vision::InstanceRule& rule = op.rule;
  const View table = lowering.dense(lowering.input(Instances::kTable), row_major(2));
  const View detections = lowering.dense(lowering.input(Instances::kDetections), row_major(3));
  const View filled = lowering.output(0);

  std::optional<View> planes;
  if (rule.masks != MaskKind::none) {
    planes = lowering.reshape(lowering.input(Instances::kPlanes),
                              op.planes_shape(lowering.input_shape(Instances::kPlanes), head));
  }
  const std::int64_t prototypes = rule.masks == MaskKind::prototypes ? planes->shape[1] : 0;
  int lanes = prototypes > 0 ? static_cast<int>(16 / size_of(planes->dtype)) : 1;
  while (lanes > 1 && (prototypes % lanes != 0 || !planes->is_vectorizable(1, lanes))) lanes /= 2;
  const auto kernel = [&](std::string_view function) -> Kernel {
    return payload_kernel(lowering, table, "vision/instances.cuh", function)
        .reads("detections", detections)
        .constant("kUnits", static_cast<int>(rule.units))
        .constant("kClip", rule.clip ? 1 : 0)
        .constant("kHasAngle", op.angle.tensor != kNoValue ? 1 : 0)
        .constant("kPoints", rule.points)
        .constant("kPointColumns", rule.point_columns)
        .constant("kPointLogits", rule.point_logits ? 1 : 0)
        .constant("kMaskKind", static_cast<int>(rule.masks))
        .constant("kPrototypes", prototypes)
        .constant("kLanes", lanes)
        .real("mask_threshold", rule.mask_threshold)
        .value("plane_width", planes ? planes->shape[3] : 1)
        .value("plane_height", planes ? planes->shape[2] : 1);
  };

  Kernel gather = kernel("gather_instances");
  gather.writes("filled", filled).block(rule.points > 0 ? 512 : 32).grid(head.images);
  if (op.angle.tensor != kNoValue) {
    gather.reads("angles", field_view(lowering, head, Instances::kAngle, op.angle, 1));
  }
  if (rule.points > 0) {
    gather.reads("keypoints", field_view(lowering, head, Instances::kKeypoints, op.keypoints,
                                         rule.points * rule.point_columns));
  }
  if (rule.masks == MaskKind::picture) {
    const View bounds = lowering.scratch(DType::i32, {head.images, detections.shape[1], 4});
    lowering.launch(kernel("bound_planes")
                        .reads("planes", *planes)
                        .writes("bounds", bounds)
                        .block(512)
                        .grid(blocks_an_image(lowering, head.images, 1), head.images));
    gather.reads("bounds", bounds);
  }
  lowering.launch(std::move(gather));
  if (!planes) return;

  // The plan does not see the payloads, so the output stands in for them as what is written.
  Kernel draw = kernel("draw_masks");
  draw.reads("planes", *planes)
      .writes("filled", filled)
      .block(2 * vision::kMaskTile)
      .grid(blocks_an_image(lowering, head.images, 6), head.images);
  if (prototypes > 0) {
    draw.reads("coefficients",
               field_view(lowering, head, Instances::kCoefficients, op.coefficients, prototypes));
  }
  lowering.launch(std::move(draw));
}

void lower_resize_map(Lowering& lowering) {
  const ResizeMap op = ResizeMap::from_node(lowering.node());
  const Shape shape = ResizeMap::grid_shape(lowering.input_shape(ResizeMap::kGrid));
  const bool has_best = lowering.has_input(ResizeMap::kBest);
  const View table = lowering.dense(lowering.input(ResizeMap::kTable), row_major(2));
  Kernel kernel = payload_kernel(lowering, table, "vision/resize_map.cuh", "resize_map");
  kernel.reads("grid", lowering.reshape(lowering.input(ResizeMap::kGrid), shape))
      .writes("filled", lowering.output(0))
      .constant("kMapKind", static_cast<int>(op.rule.kind))
      .constant("kSampling", static_cast<int>(op.rule.sampling))
      .constant("kWide", op.rule.wide ? 1 : 0)
      .constant("kHasBest", has_best ? 1 : 0)
      .real("threshold", op.rule.threshold)
      .code(wanted_source(op.wanted))
      .grid(blocks_an_image(lowering, shape[0], 4), shape[0]);
  if (has_best) kernel.reads("best", lowering.input(ResizeMap::kBest));
  lowering.launch(std::move(kernel));
}

const RegisterOperators kPayloads{
    {"foveal.Instances",
     {"columns", "columns_first", "units", "clip", "points", "point_columns", "point_logits",
      "masks", "mask_threshold"},
     lower_instances},
    {"foveal.ResizeMap", {"kind", "sampling", "threshold", "wide", "wanted"}, lower_resize_map}};

}  // namespace
}  // namespace foveal::cuda
