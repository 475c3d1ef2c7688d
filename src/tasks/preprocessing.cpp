#include "tasks/preprocessing.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

#include "core/error.h"

namespace foveal {
namespace {

using vision::Size;
using Triple = std::array<double, 3>;

// In the order of their enumerations.
constexpr std::array<std::string_view, 9> kFits{"stretch",  "letterbox",     "centre",
                                                "top_left", "crop",          "shortest_side",
                                                "original", "shortest_edge", "nearest_scale"};
constexpr std::array<std::string_view, 3> kCropModes{"centre", "squash", "border"};
constexpr std::array<std::string_view, 2> kCropOffsets{"nearest", "down"};
constexpr std::array<std::string_view, 3> kFilters{"opencv", "pillow", "bicubic"};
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
    return side >= 1 && side <= kLongestInputSide && side == std::floor(side);
  };
  if (values->empty() || values->size() > 2 || !std::ranges::all_of(*values, is_side)) {
    fail("{} is {}; expected [height, width], each 1 to {}", settings.path_of("size"), *values,
         kLongestInputSide);
  }
  return Size{static_cast<int>(values->back()), static_cast<int>(values->front())};
}

std::optional<std::array<double, 2>> read_fractions(Settings& settings) {
  const std::optional<std::vector<double>> values = settings.numbers("crop_fraction");
  if (!values) return std::nullopt;
  const auto is_fraction = [](double value) { return value >= 0.01 && value <= 100; };
  if (values->empty() || values->size() > 2 || !std::ranges::all_of(*values, is_fraction)) {
    fail("{} is {}; expected one number or [height, width], each 0.01 to 100",
         settings.path_of("crop_fraction"), *values);
  }
  return std::array{values->front(), values->back()};
}

}  // namespace

void Preprocessing::read(Settings& settings) {
  set_if(fit, settings.choice<Fit>("fit", kFits));
  set_if(fixed_fit, settings.choice<Fit>("fixed_fit", std::span(kFits).first(5)));
  set_if(minimal, settings.flag("minimal"));
  set_if(crop_mode, settings.choice<vision::CropMode>("crop_mode", kCropModes));
  set_if(crop_fraction, read_fractions(settings));
  set_if(crop_rounds_down, settings.choice<bool>("crop_offset", kCropOffsets));
  set_if(unscale_by_axis, settings.flag("unscale_by_axis"));
  set_if(unscale_by_height, settings.flag("unscale_by_height"));
  set_if(filter, settings.choice<vision::Filter>("filter", kFilters));
  set_if(size, read_size(settings));
  set_if(shortest, settings.integer("shortest", 1, kLongestInputSide));
  set_if(longest, settings.integer("longest", 0, kLongestInputSide));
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
  if (fit == Fit::nearest_scale && size.width == 0) {
    fail("fit = \"nearest_scale\" needs {}", settings.path_of("size"));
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
  if (minimal) toml += "minimal = true\n";
  if (fit == Fit::crop || fixed_fit == Fit::crop) {
    const auto [down, across] = crop_fraction;
    toml += fmt::format("crop_mode = \"{}\"\ncrop_fraction = {}\ncrop_offset = \"{}\"\n",
                        name(kCropModes, crop_mode),
                        down == across ? fmt::to_string(down) : fmt::format("{}", crop_fraction),
                        name(kCropOffsets, crop_rounds_down));
  }
  if (unscale_by_axis) toml += "unscale_by_axis = true\n";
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

}  // namespace foveal
