#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/reading/evidence.h"
#include "tasks/reading/geometry.h"
#include "tasks/recipe.h"

/// The parts of read_model().
namespace foveal::reading {

/// COCO's own ids end at 90.
constexpr int kCocoColumns = 91;

/// Some columns of an output.
struct Columns {
  Table table;
  int first = 0;
  int count = 1;

  const TracedColumn& front() const { return table.column(first); }
};

/// Where a detector's outputs keep each thing.
struct Arrangement {
  Columns boxes;
  Geometry geometry;
  std::optional<Columns> scores{};
  std::optional<Columns> objectness{};
  std::optional<Columns> class_ids{};

  bool is_packed() const { return scores->table.output() == boxes.table.output(); }
  /// The data chose the rows, as a TopK or an NMS does.
  bool is_picked() const { return scores->front().formula.has(kPick); }
};

/// Nothing if the outputs are no detector's. In detector.cpp.
std::optional<Reading> read_detector(Evidence& evidence);

/// The ways to see an output as a table with room for a box, the more usual first.
std::vector<Table> box_tables(Evidence& evidence, int output);

/// Finds the scores, classes and extras that go with four columns, and sets the keys that say where
/// they are. Nothing if there are no scores. In arrangement.cpp.
std::optional<Arrangement> arrange(Evidence& evidence, const Columns& boxes,
                                   const Geometry& geometry, Reading& reading);
/// A position is no class if the boxes are picked from as many: then it is a box's index.
bool is_class_id(const TracedColumn& column, const Columns& boxes);
/// Among the outputs other than that of the `scores`.
std::optional<Columns> class_ids_beside(const Evidence& evidence, const Columns& boxes, int scores);

// In packed_columns.cpp:

/// arrange() for an output that has more than the boxes.
void arrange_packed(const Evidence& evidence, Arrangement& found, Reading& reading);
/// Whether the first of these scores is the objectness of the rest, if the graph shows it.
std::optional<bool> starts_with_objectness(const Columns& scores, const Columns& boxes,
                                           Lineage lineage);
/// The output of mask prototypes [B,P,h,w] for a table that has room for P coefficients.
std::optional<int> find_prototypes(const Evidence& evidence, const Table& table);

/// Sets the recipe, and the keys that say what the numbers mean. In meanings.cpp.
void settle_meanings(Evidence& evidence, const Arrangement& found, Reading& reading);

/// For outputs whose arithmetic is not in the graph, or cannot be followed: the built-in recipes
/// that nothing rules out. Nothing if there is none. In known_layouts.cpp.
std::optional<Reading> read_known_layout(Evidence& evidence);
/// YuNet and SCRFD.
std::optional<Reading> read_levels(Evidence& evidence);

// In families.cpp:

/// Whether the detector is of the DETR family.
bool has_queries(const Evidence& evidence, const Arrangement& found);
/// The built-in recipe whose preprocessing and thresholds suit the detector. Empty if two suit it
/// that number its classes differently. `has_softmax` is about its class scores.
std::string_view family_of(const Evidence& evidence, const Arrangement& found, bool has_softmax);

/// Classifiers, embedders and maps. Neither a recipe nor a refusal if the outputs are none of
/// those. In other_tasks.cpp.
Reading read_other_task(Evidence& evidence);

}  // namespace foveal::reading
