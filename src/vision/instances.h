#pragma once

#include <cstdint>

#include "vision/fields.h"
#include "vision/instance_math.h"

namespace foveal::vision {

/// The Instances operator: writes each image's detections to its payload, with their angles,
/// keypoints and masks (see instance_math.h). It reads only the rows that Detect kept, whose boxes
/// must not be clipped yet. Its output, int32 [images], is 1 where all of a payload was written.
struct Instances {
  /// The node's inputs.
  enum Input : std::uint8_t {
    kTable,
    kCanvas,
    kDetections,
    kBoxes,
    kAngle,
    kKeypoints,
    kCoefficients,
    kPlanes,
  };

  /// The tensor with the head's boxes, which gives the number of rows.
  ValueId boxes = kNoValue;
  bool columns_first = false;
  /// All optional.
  Field angle;
  Field keypoints;
  Field coefficients;
  /// The masks' prototypes [images, P, h, w], or a plane [h, w] for each of the head's rows.
  ValueId planes = kNoValue;
  InstanceRule rule;

  /// Appends the node and returns its output.
  ValueId add_to(Graph& graph, ValueId table, ValueId canvas, ValueId detections) const;
  static Instances from_node(const Node& node);

  /// `planes` as [images, P or rows, h, w].
  Shape planes_shape(const Shape& shape, const HeadShape& head) const;
};

}  // namespace foveal::vision
