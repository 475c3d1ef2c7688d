// From a box, or a face's five points, to the part of an image that a network sees.
#pragma once

#include "vision/centre_crop_math.h"
#include "vision/decode_math.h"

namespace foveal::vision {

constexpr int kFacePoints = 5;

/// A row of FindPoints' output, an int32 tensor [images, capacity, kFaceWords].
struct FoundFace {
  Detection detection;
  Point points[kFacePoints];
  int unused[2];
};

constexpr int kFaceWords = 20;
static_assert(sizeof(FoundFace) == sizeof(int) * kFaceWords);

/// `offset(i)` is number i of the ten in the head's row that `detection` came from. YuNet and SCRFD
/// both count them in strides from the cell's corner.
template <class Offset>
FOVEAL_SHARED FoundFace find_points(const Detection& detection, const ImageRow& image, Grid grid,
                                    Size canvas, Offset offset) {
  FoundFace face{detection, {}, {}};
  const Cell cell = cell_of(grid, canvas, detection.index);
  for (int i = 0; i < kFacePoints; ++i) {
    const float x = (cell.column + offset(2 * i)) * cell.stride;
    const float y = (cell.row + offset(2 * i + 1)) * cell.stride;
    face.points[i] = to_image(image, {x, y});
  }
  return face;
}

/// A row of PlaceCrops' input, which has an image table's shape. Zeros ask for nothing.
struct CropRequest {
  /// As in ImageRow.
  const unsigned char* pixels;
  int width, height, stride, format;
  /// If set, the box is the four numbers there, on the device that runs the graph.
  const float* box_address;
  Corners box;
  Point points[kFacePoints];
  int unused[10];
};

static_assert(sizeof(CropRequest) == sizeof(ImageRow));

enum class CropShape : unsigned char {
  box,      ///< Rounded and clipped to the image, as BoxMOT does.
  square,   ///< Around the box's centre, and black past the image.
  aligned,  ///< Turned and scaled so that the five points meet ArcFace's template.
};

/// How a box's pixels go onto the canvas.
enum class CropFit : unsigned char {
  stretch,
  centre,       ///< They keep their proportions, in its centre.
  centre_crop,  ///< See CentreCrop.
};

struct CropRule {
  CropShape shape = CropShape::box;
  /// A square's side over the box's longer edge.
  float margin = 1;
  CropFit fit = CropFit::stretch;
  CentreCrop centre_crop;
};

/// Half goes to even. The bound keeps a wild box within int.
FOVEAL_SHARED int nearest_pixel(float value) {
  return static_cast<int>(rintf(clamped(value, -5e8F, 5e8F)));
}

/// Empty for a box that holds no pixel of the image, or is not finite.
FOVEAL_SHARED Rect clipped_crop(Corners box, Size image) {
  if (!is_finite(box)) return {};
  const int left = greater(nearest_pixel(box.x1), 0);
  const int top = greater(nearest_pixel(box.y1), 0);
  const int right = lesser(nearest_pixel(box.x2), image.width);
  const int bottom = lesser(nearest_pixel(box.y2), image.height);
  if (right <= left || bottom <= top) return {};
  return {left, top, right - left, bottom - top};
}

FOVEAL_SHARED Rect square_crop(Corners box, Size image, float margin) {
  if (clipped_crop(box, image).width == 0) return {};
  const int side = greater(nearest_pixel(margin * fmaxf(box.x2 - box.x1, box.y2 - box.y1)), 1);
  const auto length = static_cast<float>(side);
  return {nearest_pixel((box.x1 + box.x2 - length) / 2),
          nearest_pixel((box.y1 + box.y2 - length) / 2), side, side};
}

FOVEAL_SHARED Rect centred_target(Rect source, Size canvas) {
  const double scale = lesser(static_cast<double>(canvas.width) / source.width,
                              static_cast<double>(canvas.height) / source.height);
  const int width = greater(static_cast<int>(source.width * scale), 1);
  const int height = greater(static_cast<int>(source.height * scale), 1);
  return {(canvas.width - width) / 2, (canvas.height - height) / 2, width, height};
}

/// Sets `row.warp` to the inverse of the least-squares similarity from `points` to the template,
/// which is scaled to the canvas's height and centred across it. False if the points give none.
FOVEAL_SHARED bool align(ImageRow& row, const Point (&points)[kFacePoints], Size canvas) {
  constexpr float kTemplateSide = 112;
  const Point wanted[kFacePoints] = {{38.2946F, 51.6963F},
                                     {73.5318F, 51.5014F},
                                     {56.0252F, 71.7366F},
                                     {41.5493F, 92.3655F},
                                     {70.7299F, 92.2041F}};
  Point from{};
  Point to{};
  for (int i = 0; i < kFacePoints; ++i) {
    from = {from.x + points[i].x / kFacePoints, from.y + points[i].y / kFacePoints};
    to = {to.x + wanted[i].x / kFacePoints, to.y + wanted[i].y / kFacePoints};
  }
  float dot = 0;
  float cross = 0;
  float spread = 0;
  for (int i = 0; i < kFacePoints; ++i) {
    const Point p{points[i].x - from.x, points[i].y - from.y};
    const Point q{wanted[i].x - to.x, wanted[i].y - to.y};
    dot += p.x * q.x + p.y * q.y;
    cross += p.x * q.y - p.y * q.x;
    spread += p.x * p.x + p.y * p.y;
  }
  const float zoom = static_cast<float>(canvas.height) / kTemplateSide;
  to = {(to.x - kTemplateSide / 2) * zoom + static_cast<float>(canvas.width) / 2, to.y * zoom};
  const float scale = spread / ((dot * dot + cross * cross) * zoom);
  const float a = dot * scale;
  const float b = cross * scale;
  if (!is_finite(a) || !is_finite(b)) return false;
  row.warp[0] = row.warp[4] = a;
  row.warp[1] = b;
  row.warp[3] = -b;
  row.warp[2] = from.x - a * to.x - b * to.y;
  row.warp[5] = from.y + b * to.x - a * to.y;
  return true;
}

struct PlacedCrop {
  ImageRow row;
  /// False if there is nothing to cut, and the canvas is black.
  bool valid;
};

FOVEAL_SHARED PlacedCrop place_crop(const CropRequest& request, CropRule rule, Size canvas) {
  PlacedCrop crop{};
  if (request.pixels == nullptr) return crop;
  ImageRow& row = crop.row;
  row.pixels = request.pixels;
  row.width = request.width;
  row.height = request.height;
  row.stride = request.stride;
  row.format = request.format;
  // A pixel outside the image is black, both to a resize and to a warp.
  place(row, {-2, -2, 1, 1}, {0, 0, canvas.width, canvas.height});
  row.warp[2] = row.warp[5] = -2;
  if (rule.shape == CropShape::aligned) {
    crop.valid = align(row, request.points, canvas);
    return crop;
  }
  const float* at = request.box_address;
  const Corners box = at != nullptr ? Corners{at[0], at[1], at[2], at[3]} : request.box;
  const Size image{request.width, request.height};
  const Rect source = rule.shape == CropShape::box ? clipped_crop(box, image)
                                                   : square_crop(box, image, rule.margin);
  crop.valid = source.width > 0;
  if (!crop.valid) return crop;
  Rect target = row.target;
  if (rule.fit == CropFit::centre) target = centred_target(source, canvas);
  if (rule.fit == CropFit::centre_crop) {
    target = centre_crop_target({source.width, source.height}, rule.centre_crop, canvas);
  }
  place(row, source, target);
  return crop;
}

/// What a vector with this sum of squares is multiplied by. As in BoxMOT, zeros stay zeros.
FOVEAL_SHARED float unit_scale(float squares) {
  const float length = sqrtf(squares);
  return length > 1e-12F ? 1 / length : 1;
}

}  // namespace foveal::vision
