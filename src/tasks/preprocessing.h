#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tasks/settings.h"
#include "vision/centre_crop_math.h"
#include "vision/image_math.h"
#include "vision/preprocess.h"

namespace foveal {

/// How a picture goes onto the canvas, the network's input.
enum class Fit : std::uint8_t {
  stretch,    ///< Covers it.
  letterbox,  ///< Keeps its shape, with the size rounded, in the centre. Ultralytics.
  centre,     ///< The same with the size truncated. BoxMOT's resize_pad.
  top_left,   ///< Keeps its shape, with the size truncated. YOLOX and SCRFD.
  crop,       ///< Resized, and then its centre is cut out. Classifiers.
  // With these the canvas follows the picture, as far as the model and its profile allow.
  shortest_side,  ///< Scaled by `shortest` and `longest`, at the top left. Faster R-CNN.
  original,       ///< Not scaled unless past `longest`, at the top left. YuNet.
  // These also resize the picture to a multiple, so that it needs no padding.
  shortest_edge,  ///< Scaled by `shortest` and `longest`, as transformers rounds them. DETR.
  nearest_scale,  ///< To the height or the width of `size`, whichever is nearer. DPT.
};

constexpr bool follows_picture(Fit fit) { return fit >= Fit::shortest_side; }
/// The picture is the whole canvas.
constexpr bool covers_canvas(Fit fit) { return fit == Fit::stretch || fit >= Fit::shortest_edge; }

constexpr int kLongestInputSide = 1 << 14;

/// The keys of a recipe's [input].
constexpr std::array<std::string_view, 18> kInputKeys{"fit",
                                                      "fixed_fit",
                                                      "minimal",
                                                      "crop_mode",
                                                      "crop_fraction",
                                                      "crop_offset",
                                                      "unscale_by_height",
                                                      "unscale_by_axis",
                                                      "filter",
                                                      "size",
                                                      "shortest",
                                                      "longest",
                                                      "multiple",
                                                      "colours",
                                                      "scale",
                                                      "mean",
                                                      "std",
                                                      "fill"};

/// The part of a recipe that turns pixels into a network's input. Layout and element type come from
/// the model.
struct Preprocessing {
  Fit fit = Fit::stretch;
  vision::Filter filter = vision::Filter::linear;
  /// The canvas where the model leaves it open. See usual_canvas().
  vision::Size size{};
  int shortest = 800;
  /// 0 sets no limit.
  int longest = 0;
  /// A canvas that the model leaves open is padded to a multiple of this.
  int multiple = 1;
  /// A letterbox pads only to the next multiple, where the model leaves its size open.
  bool minimal = false;

  // For `crop`.
  vision::CropMode crop_mode = vision::CropMode::centre;
  /// The canvas's share of the height and of the width that the picture is resized to.
  std::array<double, 2> crop_fraction{1, 1};
  bool crop_rounds_down = false;

  vision::Colours colours = vision::Colours::rgb;
  /// value = (pixel x scale - mean) / deviation, in the order of `colours`.
  double scale = 1;
  std::array<double, 3> mean{};
  std::array<double, 3> deviation{1, 1, 1};
  /// The padding's pixel. Without one, the padding is 0 after normalizing.
  std::optional<std::array<double, 3>> fill;
  /// Replaces a fit that follows the picture, for a model that takes only one size.
  Fit fixed_fit = Fit::top_left;
  /// Under `top_left`, boxes go back by the height's truncated scale on both axes. InsightFace.
  bool unscale_by_height = false;
  /// Boxes go back by the scale that whole pixels gave each axis. Ultralytics.
  bool unscale_by_axis = false;

  // These are not keys.
  /// `size` is the caller's imgsz, which also outranks a profile.
  bool size_is_asked = false;
  /// What a minimal letterbox scales the picture to fit, once that is settled.
  vision::Size full_canvas{};

  /// Takes from `settings` the keys that it knows, and keeps its own values for the rest.
  void read(Settings& settings);
  /// Lines that read() turns into this again.
  std::string to_toml() const;

  /// A network that takes bytes normalizes them itself, so it gets the pixels as they are.
  vision::Preprocess op(vision::Layout layout, DType dtype) const;

  // placement.cpp has these.
  vision::CentreCrop centre_crop(vision::Size canvas) const;
  /// The canvas that a picture asks for, no larger than `limit`, under a minimal letterbox or a fit
  /// that follows the picture.
  vision::Size canvas_for(vision::Size picture, vision::Size limit) const;
  /// Sets where the part `source` of the row's image goes. It never shrinks to nothing.
  void place(vision::ImageRow& row, vision::Rect source, vision::Size canvas) const;
};

}  // namespace foveal
