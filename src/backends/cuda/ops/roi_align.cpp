#include "backends/cuda/lowering.h"
#include "core/error.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

void lower_roi_align(Lowering& op) {
  const Node& node = op.node();
  const Shape& features = op.input_shape(0);
  const Shape& rois = op.input_shape(1);
  if (features.size() != 4 || rois.size() != 2 || rois[1] != 4 ||
      op.input_shape(2) != Shape{rois[0]} || element_count(features) == 0) {
    fail("inputs {}, {} and {} are not [N,C,H,W], [R,4] and [R]", shape_text(features),
         shape_text(rois), shape_text(op.input_shape(2)));
  }
  const std::string mode = node.get_string("mode", "avg");
  if (mode != "avg" && mode != "max") fail("mode is \"{}\", not avg or max", mode);
  const std::string transformation = node.get_string(
      "coordinate_transformation_mode", node.opset >= 16 ? "half_pixel" : "output_half_pixel");
  if (transformation != "half_pixel" && transformation != "output_half_pixel") {
    fail("unknown coordinate_transformation_mode \"{}\"", transformation);
  }
  const std::int64_t samples = node.get_int("sampling_ratio", 0);
  if (samples < 0) fail("sampling_ratio is {}, which is negative", samples);

  const Order order = channels_last(4);
  const View x = op.input(0).permuted(order);
  const View y = op.output(0, order).permuted(order);
  int lanes = static_cast<int>(16 / size_of(x.dtype));
  while (!x.is_vectorizable(3, lanes) || !y.is_vectorizable(3, lanes)) lanes /= 2;
  op.launch(Kernel("backends/cuda/ops/roi_align.cuh", "roi_align")
                .reads("x", x)
                .reads("rois", op.input(1))
                .reads("images", op.input(2))
                .writes("y", y)
                .real("scale", node.get_float("spatial_scale", 1))
                .real("shift", transformation == "half_pixel" ? 0.5F : 0)
                .constant("kMax", mode == "max" ? 1 : 0)
                .constant("kSamples", samples)
                .constant("kLanes", lanes)
                .cover(y.count() / lanes));
}

const RegisterOperators kOperators{{"RoiAlign",
                                    {"coordinate_transformation_mode", "mode", "output_height",
                                     "output_width", "sampling_ratio", "spatial_scale"},
                                    lower_roi_align}};

}  // namespace
}  // namespace foveal::cuda
