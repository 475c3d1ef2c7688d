#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "formats/json.h"

/// The image processor classes of transformers that foveal follows.
namespace foveal {

/// What a class does besides the steps that all share.
enum class Quirk : std::uint8_t {
  none,
  detr,          ///< A detector's. A bare size is the shortest edge, beside `max_size`.
  yolos,         ///< Like DETR, with sides cut to multiples of 16.
  convnext,      ///< Below 384 it resizes by `crop_pct` and crops, and otherwise stretches.
  poolformer,    ///< It resizes by `crop_pct`.
  levit,         ///< It resizes to 256/224 of its size.
  dpt,           ///< It may keep the aspect ratio, and rounds sides to a multiple.
  efficientnet,  ///< It may subtract 1, and divide by the deviation twice.
};

struct Processor {
  /// Its name, less "ImageProcessor".
  std::string_view name;
  /// The `model_type`s that it serves where no file names a class, between spaces.
  std::string_view model_types;
  /// JSON: the class's defaults, as far as they differ from those of most. A mean and a deviation
  /// are named together by `levels`.
  std::string_view defaults;
  Quirk quirk = Quirk::none;

  bool is_for_detector() const { return quirk == Quirk::detr || quirk == Quirk::yolos; }
  /// Its defaults, with what `saved` sets over them.
  Json settings(const Json& saved) const;
};

/// The class that the saved settings name. Empty if they name none.
std::string processor_class(const Json& saved);
/// That class or, if they name none, the one for config.json's `model_type`. Null if foveal does
/// not know it.
const Processor* find_processor(const Json& saved, const Json& config);
/// For a model with only its config.json: the settings that most of that type were published with.
/// Null if the task's usual recipe serves as well.
Json usual_processor_settings(const Json& config);

}  // namespace foveal
