#include "vision/crops.h"

#include <utility>

#include "backends/cuda/lowering.h"
#include "core/error.h"
#include "vision/nodes.h"

namespace foveal::cuda {
namespace {

/// The kernels read and write these tables as arrays of structs.
View table_input(Lowering& op, std::size_t index) {
  return op.dense(op.input(index), row_major(op.input_shape(index).size()));
}

View table_output(Lowering& op, std::size_t index) {
  View view = op.output(index);
  if (!view.is_dense(row_major(view.rank()))) fail<Unsupported>("its table has gaps");
  return view;
}

void lower_place_crops(Lowering& op) {
  const vision::CropRule rule = vision::crop_rule_of(op.node());
  const vision::Size canvas = vision::canvas_size(op.input_shape(1));
  Kernel kernel("vision/place_crops.cuh", "place_crops");
  kernel.reads("requests", table_input(op, 0))
      .writes("table", table_output(op, 0))
      .writes("valid", op.output(1))
      .constant("kShape", static_cast<int>(rule.shape))
      .constant("kFit", static_cast<int>(rule.fit))
      .constant("kMode", static_cast<int>(rule.centre_crop.mode))
      .constant("kRoundsDown", rule.centre_crop.rounds_down ? 1 : 0)
      .value("resized_width", rule.centre_crop.size.width)
      .value("resized_height", rule.centre_crop.size.height)
      .real("margin", rule.margin)
      .value("width", canvas.width)
      .value("height", canvas.height)
      .exact_math()
      .block(32)
      .cover(op.input_shape(0)[0]);
  op.launch(std::move(kernel));
}

void lower_find_points(Lowering& op) {
  const vision::Grid grid = vision::points_grid_of(op.node());
  const vision::Size canvas = vision::canvas_size(op.input_shape(vision::kPointsCanvas));
  const Shape& faces = op.output_shape(0);
  const Shape head{faces[0], vision::rows_of(grid, canvas), std::int64_t{2} * vision::kFacePoints};
  Kernel kernel("vision/find_points.cuh", "find_face_points");
  kernel.reads("table", table_input(op, vision::kPointsTable))
      .reads("detections", table_input(op, vision::kPointsDetections))
      .reads("head", op.reshape(op.input(vision::kPointsHead), head))
      .writes("faces", table_output(op, 0))
      .constant("kFirstStride", grid.first_stride)
      .constant("kLevels", grid.levels)
      .constant("kAnchors", grid.anchors)
      .value("width", canvas.width)
      .value("height", canvas.height)
      .exact_math()
      .cover(faces[0] * faces[1]);
  op.launch(std::move(kernel));
}

void lower_normalize(Lowering& op) {
  const Shape& shape = op.output_shape(0);
  Kernel kernel("vision/normalize.cuh", "normalize_rows");
  kernel.reads("in", op.reshape(op.input(0), shape))
      .writes("out", op.output(0, row_major(2), DType::f32))
      .block(32)
      .grid(shape[0]);
  op.launch(std::move(kernel));
}

const RegisterOperators kCrops{
    {"foveal.PlaceCrops",
     {"shape", "margin", "fit", "mode", "width", "height", "rounds_down"},
     lower_place_crops},
    {"foveal.FindPoints", {"first_stride", "levels", "anchors"}, lower_find_points},
    {"foveal.Normalize", {}, lower_normalize},
};

}  // namespace
}  // namespace foveal::cuda
