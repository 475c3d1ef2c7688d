// Resizing and then cutting out the centre, as classifiers are evaluated.
#pragma once

#include "vision/image_math.h"

namespace foveal::vision {

/// How a picture is resized before it is cut. The names are timm's.
enum class CropMode : unsigned char {
  centre,  ///< It keeps its shape, and covers the size.
  squash,  ///< It is stretched to the size.
  border,  ///< It keeps its shape, and fits inside the size.
};

struct CentreCrop {
  CropMode mode = CropMode::centre;
  Size size{};
  /// What an odd margin's half is rounded to: down in transformers, and to even in torchvision.
  bool rounds_down = false;
};

/// The bound keeps a sliver's long side, and any place on it, within int.
FOVEAL_SHARED int whole_side(double pixels) { return static_cast<int>(clamped(pixels, 1.0, 1e9)); }

FOVEAL_SHARED Size resized_for_crop(Size picture, CentreCrop crop) {
  const Size size = crop.size;
  if (crop.mode == CropMode::squash) return size;
  const double width = picture.width;
  const double height = picture.height;
  if (crop.mode == CropMode::centre && size.width == size.height) {
    // torchvision's Resize with one number, which truncates the longer side.
    const double shorter = lesser(width, height);
    return {whole_side(size.width * width / shorter), whole_side(size.height * height / shorter)};
  }
  const double across = width / size.width;
  const double down = height / size.height;
  const double step = crop.mode == CropMode::centre ? lesser(across, down) : greater(across, down);
  return {whole_side(rint(width / step)), whole_side(rint(height / step))};
}

/// Where a side starts on the canvas. One that is too short is padded.
FOVEAL_SHARED int centred_start(int side, int canvas, bool rounds_down) {
  if (side <= canvas) return (canvas - side) / 2;
  const int margin = side - canvas;
  return -(margin / 2 + (!rounds_down && margin % 4 == 3 ? 1 : 0));
}

/// Where the whole picture lies, over the canvas's edges.
FOVEAL_SHARED Rect centre_crop_target(Size picture, CentreCrop crop, Size canvas) {
  const Size size = resized_for_crop(picture, crop);
  return {centred_start(size.width, canvas.width, crop.rounds_down),
          centred_start(size.height, canvas.height, crop.rounds_down), size.width, size.height};
}

}  // namespace foveal::vision
