// A recipe's keys for masks, keypoints and angles.
#include <array>
#include <cmath>

#include "core/error.h"
#include "tasks/heads/box_extras.h"

namespace foveal {
namespace {

constexpr int kLastColumn = 1 << 21;
constexpr int kMostKeypoints = 4096;
constexpr int kMostKeypointColumns = 64;

/// In the order of vision::MaskKind.
constexpr std::array<std::string_view, 4> kMaskKinds{"none", "prototypes", "picture", "box"};

void read_place(Settings& output, const std::string& key, ExtraColumns& place) {
  set_if(place.output, output.text(key));
  set_if(place.column, output.integer(key + "_column", 0, kLastColumn));
}

void write_place(TomlWriter& toml, const std::string& key, const ExtraColumns& place) {
  if (!place.output.empty()) toml.put_text(key, place.output);
  if (place.column) toml.put(key + "_column", *place.column);
}

}  // namespace

std::array<int, 2> to_keypoint_shape(const std::vector<double>& shape, std::string_view name) {
  if (shape.empty()) return {};
  const auto is_within = [](double size, int least, int most) {
    return size >= least && size <= most && size == std::floor(size);
  };
  if (shape.size() != 2 || !is_within(shape[0], 1, kMostKeypoints) ||
      !is_within(shape[1], 2, kMostKeypointColumns)) {
    fail("{} is {}; expected 1 to {} points and 2 to {} numbers for each, such as [17, 3]", name,
         shape, kMostKeypoints, kMostKeypointColumns);
  }
  return {static_cast<int>(shape[0]), static_cast<int>(shape[1])};
}

void read_extra_keys(Settings& output, ExtrasSpec& extras) {
  set_if(extras.mask_kind, output.choice<vision::MaskKind>("mask_kind", kMaskKinds));
  set_if(extras.masks, output.text("masks"));
  if (const auto threshold = output.number("mask_threshold", -1e4, 1e4)) {
    extras.mask_threshold = static_cast<float>(*threshold);
  }
  read_place(output, "coefficients", extras.coefficients);
  if (const auto shape = output.numbers("keypoint_shape")) {
    extras.keypoint_shape = to_keypoint_shape(*shape, output.path_of("keypoint_shape"));
  }
  read_place(output, "keypoints", extras.keypoints);
  set_if(extras.keypoint_activation, output.choice<vision::Activation>(
                                         "keypoint_activation", std::span(kActivations).first(2)));
  set_if(extras.rotated, output.flag("rotated"));
  read_place(output, "angle", extras.angle);
}

void write_extra_keys(TomlWriter& toml, const ExtrasSpec& extras) {
  if (extras.mask_kind) toml.put_choice("mask_kind", kMaskKinds, *extras.mask_kind);
  if (!extras.masks.empty()) toml.put_text("masks", extras.masks);
  if (extras.mask_threshold) toml.put("mask_threshold", *extras.mask_threshold);
  write_place(toml, "coefficients", extras.coefficients);
  if (const auto& shape = extras.keypoint_shape) {
    toml.put("keypoint_shape", (*shape)[0] > 0 ? fmt::format("{}", *shape) : "[]");
  }
  write_place(toml, "keypoints", extras.keypoints);
  if (extras.keypoint_activation != vision::Activation::none) {
    toml.put_choice("keypoint_activation", kActivations, extras.keypoint_activation);
  }
  if (extras.rotated) toml.put("rotated", *extras.rotated);
  write_place(toml, "angle", extras.angle);
}

}  // namespace foveal
