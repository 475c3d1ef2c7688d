#include "tasks/preprocessing.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "core/shape.h"

namespace foveal {
namespace {

using vision::Size;
using Triple = std::array<double, 3>;

constexpr int kLongestSide = 1 << 14;

// In the order of their enumerations.
constexpr std::array<std::string_view, 6> kFits{"stretch",  "letterbox",     "centre",
                                                "top_left", "shortest_side", "original"};
constexpr std::array<std::string_view, 2> kFilters{"opencv", "pillow"};
constexpr std::array<std::string_view, 3> kColours{"rgb", "bgr", "grey"};

std::optional<Triple> read_triple(Settings& settings, std::string_view key) {
  const std::optional<std::vector<double>> values = settings.numbers(key);
  if (!values) return std::nullopt;
  if (values->size() == 1) return Triple{values->front(), values->front(), values->front()};
  if (values->size() != 3)
    fail("{} has {} numbers; expected 1 or 3", settings.path_of(key), values->size());
  return Triple{(*values)[0], (*values)[1], (*values)[2]};
}

std::optional<Size> read_size(Settings& settings) {
  const std::optional<std::vector<double>> values = settings.numbers("size");
  if (!values) return std::nullopt;
  const auto is_side = [](double side) {
    return side >= 1 && side <= kLongestSide && side == std::floor(side);
  };
  if (values->empty() || values->size() > 2 || !std::ranges::all_of(*values, is_side)) {
    fail("{} is {}; expected [height, width], each 1 to {}", settings.path_of("size"), *values,
         kLongestSide);
  }
  return Size{static_cast<int>(values->back()), static_cast<int>(values->front())};
}

double ratio_to_fit(Size picture, Size canvas) {
  return std::min(static_cast<double>(canvas.width) / picture.width,
                  static_cast<double>(canvas.height) / picture.height);
}

Size scaled(Size picture, double ratio, bool rounded) {
  const auto side = [&](int pixels) {
    const double exact = pixels * ratio;
    return static_cast<int>(std::clamp(rounded ? std::nearbyint(exact) : exact, 1.0, 1e9));
  };
  return {side(picture.width), side(picture.height)};
}

/// For a fit that keeps the picture's shape.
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

}  // namespace

void Preprocessing::read(Settings& settings) {
  set_if(fit, settings.choice<Fit>("fit", kFits));
  set_if(fixed_fit, settings.choice<Fit>("fixed_fit", std::span(kFits).first(4)));
  set_if(unscale_by_height, settings.flag("unscale_by_height"));
  set_if(filter, settings.choice<vision::Filter>("filter", kFilters));
  set_if(size, read_size(settings));
  set_if(shortest, settings.integer("shortest", 1, kLongestSide));
  set_if(longest, settings.integer("longest", 0, kLongestSide));
  set_if(multiple, settings.integer("multiple", 1, 1024));
  set_if(colours, settings.choice<vision::Colours>("colours", kColours));
  set_if(scale, settings.number("scale", 1e-6, 256));
  set_if(mean, read_triple(settings, "mean"));
  set_if(deviation, read_triple(settings, "std"));
  if (settings.has_text("fill")) {
    settings.choice<int>("fill", std::array<std::string_view, 1>{"mean"});
    fill.reset();
  } else {
    set_if(fill, read_triple(settings, "fill"));
  }
  if (fill && (std::ranges::min(*fill) < 0 || std::ranges::max(*fill) > 255)) {
    fail("{} is {}; expected pixel values, 0 to 255", settings.path_of("fill"), *fill);
  }
  for (int channel = 0; channel < 3; ++channel) {
    // The largest float16, which the GPU may store the result in.
    if (deviation[channel] <= 0 ||
        (255 * scale + std::abs(mean[channel])) / deviation[channel] > 65504) {
      fail("{} is {}; expected positive numbers that keep the input within 65504",
           settings.path_of("std"), deviation);
    }
  }
}

std::string Preprocessing::to_toml() const {
  const auto name = [](const auto& names, auto value) { return names.at(static_cast<int>(value)); };
  std::string toml = fmt::format(
      "fit = \"{}\"\nfixed_fit = \"{}\"\nshortest = {}\nlongest = {}\nmultiple = {}\n"
      "colours = \"{}\"\nscale = {}\nmean = {}\nstd = {}\nfill = {}\n",
      name(kFits, fit), name(kFits, fixed_fit), shortest, longest, multiple,
      name(kColours, colours), scale, mean, deviation,
      fill ? fmt::format("{}", *fill) : "\"mean\"");
  if (filter != vision::Filter::warp)
    toml += fmt::format("filter = \"{}\"\n", name(kFilters, filter));
  if (unscale_by_height) toml += "unscale_by_height = true\n";
  if (size.width > 0) toml += fmt::format("size = [{}, {}]\n", size.height, size.width);
  return toml;
}

vision::Preprocess Preprocessing::op(vision::Layout layout, DType dtype) const {
  vision::Preprocess result{.filter = filter, .colours = colours, .layout = layout, .dtype = dtype};
  for (int channel = 0; channel < 3; ++channel) {
    if (dtype != DType::u8) {
      result.gain[channel] = static_cast<float>(scale / deviation[channel]);
      result.bias[channel] = static_cast<float>(-mean[channel] / deviation[channel]);
    }
    if (fill) {
      result.fill[channel] =
          static_cast<float>((*fill)[channel]) * result.gain[channel] + result.bias[channel];
    }
  }
  return result;
}

Size Preprocessing::canvas_for(Size picture, Size limit) const {
  const Size inner = scaled(picture, ratio_within(*this, picture, limit), false);
  return {std::min(static_cast<int>(round_up(inner.width, multiple)), limit.width),
          std::min(static_cast<int>(round_up(inner.height, multiple)), limit.height)};
}

void Preprocessing::place(vision::ImageRow& row, vision::Rect source, Size canvas) const {
  vision::Rect target{0, 0, canvas.width, canvas.height};
  if (fit == Fit::stretch || source.width <= 0 || source.height <= 0) {
    return vision::place(row, source, target);
  }
  const Size picture{source.width, source.height};
  const double ratio = ratio_within(*this, picture, canvas);
  const Size inner = scaled(picture, ratio, fit == Fit::letterbox);
  target.width = std::min(inner.width, canvas.width);
  target.height = std::min(inner.height, canvas.height);
  if (fit == Fit::letterbox || fit == Fit::centre) {
    target.x = (canvas.width - target.width) / 2;
    target.y = (canvas.height - target.height) / 2;
  }
  vision::place(row, source, target);
  const bool by_height = unscale_by_height && fit == Fit::top_left;
  row.back_x = row.back_y = static_cast<float>(by_height ? row.step_y : 1 / ratio);
}

}  // namespace foveal
