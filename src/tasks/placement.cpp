// Where a picture goes on the canvas, and the canvas that it asks for, to the pixel as each library
// rounds them.
#include <algorithm>
#include <cmath>

#include "core/shape.h"
#include "tasks/preprocessing.h"

namespace foveal {
namespace {

using vision::Size;
using vision::whole_side;

double ratio_to_fit(Size picture, Size canvas) {
  return std::min(static_cast<double>(canvas.width) / picture.width,
                  static_cast<double>(canvas.height) / picture.height);
}

Size scaled(Size picture, double ratio, bool rounded) {
  const auto side = [&](int pixels) {
    return whole_side(rounded ? std::nearbyint(pixels * ratio) : pixels * ratio);
  };
  return {side(picture.width), side(picture.height)};
}

/// For a fit that pads.
double ratio_within(const Preprocessing& recipe, Size picture, Size room) {
  const double most = ratio_to_fit(picture, room);
  if (!follows_picture(recipe.fit)) return most;
  double ratio = recipe.fit == Fit::original ? 1
                                             : static_cast<double>(recipe.shortest) /
                                                   std::min(picture.width, picture.height);
  if (recipe.longest > 0)
    ratio = std::min(ratio, ratio_to_fit(picture, {recipe.longest, recipe.longest}));
  // Truncation may let a ratio a little above `most` fit, and the recipe's own must then stand.
  const Size wanted = scaled(picture, ratio, false);
  return wanted.width <= room.width && wanted.height <= room.height ? ratio : most;
}

Size by_shortest_edge(const Preprocessing& recipe, Size picture) {
  const double shorter = std::min(picture.width, picture.height);
  const double longer = std::max(picture.width, picture.height);
  double exact = recipe.shortest;
  if (recipe.longest > 0 && longer / shorter * exact > recipe.longest) {
    exact = recipe.longest * shorter / longer;
  }
  const int edge = whole_side(std::nearbyint(exact));
  // A sliver's edge is 1 only because no side may be less.
  if (edge == shorter && exact > 0.5) return picture;
  const int other = whole_side(exact * longer / shorter);
  return picture.width < picture.height ? Size{edge, other} : Size{other, edge};
}

Size by_nearest_scale(const Preprocessing& recipe, Size picture) {
  const double across = static_cast<double>(recipe.size.width) / picture.width;
  const double down = static_cast<double>(recipe.size.height) / picture.height;
  const double ratio = std::abs(1 - across) < std::abs(1 - down) ? across : down;
  const auto side = [&](int pixels) {
    return whole_side(std::nearbyint(ratio * pixels / recipe.multiple) * recipe.multiple);
  };
  return {side(picture.width), side(picture.height)};
}

}  // namespace

vision::CentreCrop Preprocessing::centre_crop(Size canvas) const {
  return {
      crop_mode,
      {whole_side(canvas.width / crop_fraction[1]), whole_side(canvas.height / crop_fraction[0])},
      crop_rounds_down};
}

Size Preprocessing::canvas_for(Size picture, Size limit) const {
  if (covers_canvas(fit)) {
    Size wanted = fit == Fit::shortest_edge ? by_shortest_edge(*this, picture)
                                            : by_nearest_scale(*this, picture);
    if (const double most = ratio_to_fit(wanted, limit); most < 1) {
      wanted = scaled(wanted, most, true);
    }
    const auto side = [&](int pixels) { return std::max(pixels / multiple, 1) * multiple; };
    return {side(wanted.width), side(wanted.height)};
  }
  const Size inner = scaled(picture, ratio_within(*this, picture, limit), fit == Fit::letterbox);
  return {std::min(static_cast<int>(round_up(inner.width, multiple)), limit.width),
          std::min(static_cast<int>(round_up(inner.height, multiple)), limit.height)};
}

void Preprocessing::place(vision::ImageRow& row, vision::Rect source, Size canvas) const {
  vision::Rect target{0, 0, canvas.width, canvas.height};
  if (covers_canvas(fit) || source.width <= 0 || source.height <= 0) {
    return vision::place(row, source, target);
  }
  const Size picture{source.width, source.height};
  if (fit == Fit::crop) {
    return vision::place(row, source, centre_crop_target(picture, centre_crop(canvas), canvas));
  }
  const double ratio = ratio_within(*this, picture, full_canvas.width > 0 ? full_canvas : canvas);
  const Size inner = scaled(picture, ratio, fit == Fit::letterbox);
  target.width = std::min(inner.width, canvas.width);
  target.height = std::min(inner.height, canvas.height);
  if (fit == Fit::letterbox || fit == Fit::centre) {
    target.x = (canvas.width - target.width) / 2;
    target.y = (canvas.height - target.height) / 2;
  }
  vision::place(row, source, target);
  if (unscale_by_axis) return;
  const bool by_height = unscale_by_height && fit == Fit::top_left;
  row.back_x = row.back_y = static_cast<float>(by_height ? row.step_y : 1 / ratio);
}

}  // namespace foveal
