#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tasks/reading/table.h"
#include "vision/image_math.h"

namespace foveal::reading {

/// How a network's last layers become a box. It tells which family trained the network.
enum class Lineage : std::uint8_t {
  unknown,
  distances,     ///< From a cell to the four sides: YOLO26, YOLOv6, RTMDet, FCOS.
  distribution,  ///< The same, each from a softmax over bins: YOLOv8, PP-YOLOE.
  yolov5,        ///< Sizes are bounded multiples of an anchor's.
  darknet,       ///< A bounded centre, and an exponential size: YOLOv2 to v4.
  yolox,         ///< An exponential multiple of the stride.
  priors,        ///< Offsets from prior boxes: SSD, RetinaNet, R-CNN.
  queries,       ///< No grid: the DETR family.
};

/// What four columns are, as a box.
struct Geometry {
  enum class State : std::uint8_t {
    untraced,
    undecoded,  ///< They come from a cell of a grid, but do not move with it.
    decoded,
  };

  State state = State::untraced;
  Lineage lineage = Lineage::unknown;
  /// A recipe's `coding`. Empty if the arithmetic is none of them.
  std::string_view coding;
  /// The graph gives four sigmoids, so only convention says that they are a centre and a size.
  bool is_coding_assumed = false;
  /// What a position at the input's right edge would be.
  double extent = 0;
  bool is_in_pixels = false;
  bool is_in_fractions = false;
  bool is_y_first = false;
  /// Queries start from reference points, as in every DETR but the first.
  bool has_references = false;
};

/// For the four columns from `first` on. Their formulas are evaluated, not matched against
/// patterns: a number is a position if it moves with its cell, and a size if it does not.
Geometry trace_geometry(const Table& table, int first, vision::Size canvas);

/// Whether two columns are a point's x and y, in the same units as `box`.
bool is_point(const Table& table, int first, const Geometry& box, vision::Size canvas);

}  // namespace foveal::reading
