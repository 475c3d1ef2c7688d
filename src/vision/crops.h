#pragma once

#include "graph/graph.h"
#include "vision/crop_math.h"

namespace foveal::vision {

/// Puts PlaceCrops in front of the graph. The input `table` becomes its output, and a table of
/// CropRequest takes its place. Returns int32 [rows]: 1 where the crop is valid.
ValueId add_place_crops(Graph& graph, ValueId table, ValueId canvas, CropRule rule);
CropRule crop_rule_of(const Node& node);

/// The inputs of FindPoints, which turns Detect's rows into FoundFace.
enum FindPointsInput : std::uint8_t { kPointsTable, kPointsCanvas, kPointsDetections, kPointsHead };

/// `head` holds ten numbers for each of the grid's rows.
ValueId add_find_points(Graph& graph, ValueId table, ValueId canvas, ValueId detections,
                        ValueId head, Grid grid);
Grid points_grid_of(const Node& node);

/// Scales each row of `vectors` to length 1, in fp32 whatever the precision. Gives float32
/// [rows, length]. A row that is not finite is a NumericError.
ValueId add_normalize(Graph& graph, ValueId vectors);

}  // namespace foveal::vision
