// Which of a detector's outputs hold its scores, classes and masks.
#include <algorithm>
#include <utility>

#include "core/error.h"
#include "tasks/reading/readers.h"

namespace foveal::reading {
namespace {

/// The most columns that are traced one by one.
constexpr int kWidestTable = 1 << 15;
/// A mask that lies over its box is as small as Mask R-CNN's 28 or 56 pixels.
constexpr std::int64_t kLargestBoxMask = 56;

/// How well another output's one column would serve as the class ids. 0 if it cannot.
int class_merit(const Evidence& evidence, const Table& table, const Columns& boxes) {
  if (table.width() != 1) return 0;
  const TracedColumn& column = table.column(0);
  const int output = table.output();
  if (is_class_id(column, boxes)) return 5;
  if (column.role != Role::unknown && column.role != Role::constant) return 0;
  if (evidence.is_called(output, {"class", "label"})) return 4;
  if (evidence.is_called(output, {"num", "count", "ind", "score", "conf"})) return 0;
  return column.role == Role::constant ? 3 : evidence.is_real(output) ? 1 : 2;
}

int score_merit(const Evidence& evidence, const Table& table) {
  const Role role = table.column(0).role;
  const int output = table.output();
  if (!evidence.is_real(output) || role > Role::raw) return 0;
  const int by_name = evidence.is_called(output, {"score", "logit", "conf"})         ? 4
                      : evidence.is_called(output, {"class", "label", "num", "box"}) ? 1
                                                                                     : 2;
  if (role == Role::constant && by_name < 4) return 0;
  return by_name + (role == Role::probability ? 4 : 0);
}

template <class Merit>
std::optional<Table> best_beside(const Evidence& evidence, const Table& boxes, Merit merit) {
  std::optional<Table> best;
  int most = 0;
  for (int output = 0; output < evidence.outputs(); ++output) {
    std::optional<Table> table = boxes.beside(output);
    const int own = table ? merit(*table) : 0;
    if (own <= most) continue;
    most = own;
    best = std::move(table);
  }
  return best;
}

const char* source_of_role(const Columns& columns) {
  return columns.front().role == Role::unknown ? kAssumed : kGraph;
}

/// Whether another output has a point [...,K,2] for each of the table's K columns.
bool scores_points(const Evidence& evidence, const Table& table) {
  Shape points = evidence.shape(table.output());
  points.push_back(2);
  for (int output = 0; output < evidence.outputs(); ++output) {
    if (table.width() > 1 && evidence.shape(output) == points) return true;
  }
  return false;
}

/// A rotated box's centre is an offset that is turned by its angle.
void find_separate_angle(const Evidence& evidence, const Arrangement& found, Reading& reading) {
  const Formula& centre = found.boxes.front().formula;
  if (!centre.has("Cos")) return;
  const auto angle = best_beside(evidence, found.boxes.table, [&](const Table& table) {
    const TracedColumn& column = table.column(0);
    const bool is_column = evidence.shape(table.output()).back() == 1 && table.width() == 1;
    return is_column && column.is_from_layers() && centre.reads(*column.layer()) ? 1 : 0;
  });
  if (!angle) {
    reading.open["rotated"] = "the boxes are turned by an angle, which no output [B,N,1] gives";
    return;
  }
  reading.set("rotated", "true", kGraph);
  reading.set_text("angle", angle->name(), kGraph);
}

/// Prototypes [B,P,h,w], with an output [B,N,P] of their coefficients.
void find_separate_coefficients(const Evidence& evidence, const Arrangement& found,
                                Reading& reading) {
  for (int output = 0; output < evidence.outputs(); ++output) {
    const Shape& shape = evidence.shape(output);
    if (shape.size() != 4 || shape[1] < 2 || shape[1] == found.boxes.table.rows()) continue;
    const auto coefficients = best_beside(evidence, found.boxes.table, [&](const Table& table) {
      const bool fits = table.width() == shape[1] && !table.is_columns_first() &&
                        table.output() != found.scores->table.output();
      return fits && table.column(0).is_from_layers() ? 1 : 0;
    });
    if (!coefficients) continue;
    reading.set_text("mask_kind", "prototypes", kGraph);
    reading.set_text("masks", evidence.name(output), kGraph);
    reading.set_text("coefficients", coefficients->name(), kGraph);
    return;
  }
}

void arrange_separate(const Evidence& evidence, Arrangement& found, Reading& reading) {
  const Table& boxes = found.boxes.table;
  const bool has_ids = class_ids_beside(evidence, found.boxes, -1).has_value();
  std::optional<Table> scores = best_beside(evidence, boxes, [&](const Table& table) {
    const int merit = score_merit(evidence, table);
    if (scores_points(evidence, table)) return std::min(merit, 1);
    // With class ids there is one score. Without, a lone column may be the objectness.
    return merit == 0 ? 0 : 2 * merit + ((table.width() == 1) == has_ids ? 1 : 0);
  });
  if (!scores) return;
  found.scores = Columns{*scores, 0, scores->width()};
  if (scores->width() == 1)
    found.class_ids = class_ids_beside(evidence, found.boxes, scores->output());
  const auto objectness = best_beside(evidence, boxes, [&](const Table& table) {
    const TracedColumn& column = table.column(0);
    const bool is_apart = table.output() != scores->output() && column.layer() != nullptr &&
                          column.formula.leaves().size() == 1 && !column.formula.has("ReduceMax") &&
                          !found.scores->front().formula.reads(*column.layer());
    return table.width() == 1 && column.role == found.scores->front().role && is_apart ? 1 : 0;
  });

  reading.set("columns", "[]", kGraph);
  reading.set_text("layout", boxes.is_columns_first() ? "columns_first" : "rows_first", kGraph);
  reading.set_text("scores", scores->name(), source_of_role(*found.scores));
  if (scores->width() == 1 && !found.class_ids) reading.set("class_count", "1", kGraph);
  if (objectness) {
    found.objectness = Columns{*objectness};
    reading.set_text("objectness", objectness->name(), kGraph);
  } else if (scores->width() > 1 &&
             starts_with_objectness(*found.scores, found.boxes, found.geometry.lineage) == true) {
    reading.open["columns"] =
        fmt::format("\"{}\" starts with a column of objectness", scores->name());
  }
  find_separate_angle(evidence, found, reading);
  find_separate_coefficients(evidence, found, reading);
}

/// An output with a mask for each row: [B,N,h,w], or [N,1,h,w] with no batch.
void find_mask_planes(Evidence& evidence, const Arrangement& found, Reading& reading) {
  const Table& boxes = found.boxes.table;
  for (int output = 0; output < evidence.outputs(); ++output) {
    const Shape& shape = evidence.shape(output);
    if (shape.size() != 4 || output == boxes.output() || (shape[3] >= 0 && shape[3] < 8)) continue;
    const bool has_rows =
        boxes.has_batch() ? shape[1] == boxes.rows() : shape[0] == boxes.rows() && shape[1] == 1;
    if (!has_rows || reading.facts.contains("mask_kind")) continue;
    const bool is_query = has_queries(evidence, found);
    const bool is_small = shape[2] > 0 && shape[2] <= kLargestBoxMask && shape[2] == shape[3];
    reading.set_text("mask_kind", is_small && !is_query ? "box" : "picture", kAssumed);
    reading.set_text("masks", evidence.name(output), kGraph);
    // The R-CNNs paste probabilities into the picture, in a loop.
    const Role role = Table(evidence, output, 1).column(0).role;
    if (role == Role::probability || (role == Role::unknown && found.class_ids && !is_query)) {
      reading.set("mask_threshold", "0.5", kAssumed);
    }
  }
}

}  // namespace

bool is_class_id(const TracedColumn& column, const Columns& boxes) {
  if (column.role != Role::position) return column.role == Role::class_id;
  const auto picks_as_many = [&](const Term* term) {
    return term->op == kPick && term->count == column.count;
  };
  return column.count >= 0 && std::ranges::none_of(boxes.front().formula.terms(), picks_as_many);
}

std::optional<Columns> class_ids_beside(const Evidence& evidence, const Columns& boxes,
                                        int scores) {
  const std::optional<Table> table = best_beside(evidence, boxes.table, [&](const Table& each) {
    return each.output() == scores ? 0 : class_merit(evidence, each, boxes);
  });
  return table ? std::optional(Columns{*table}) : std::nullopt;
}

std::optional<Arrangement> arrange(Evidence& evidence, const Columns& boxes,
                                   const Geometry& geometry, Reading& reading) {
  Arrangement found{boxes, geometry};
  if (boxes.table.width() == 4) {
    arrange_separate(evidence, found, reading);
  } else if (boxes.table.width() <= kWidestTable) {
    arrange_packed(evidence, found, reading);
  }
  if (!found.scores) return std::nullopt;
  if (evidence.outputs() > 1) {
    reading.set_text("boxes", boxes.table.name(),
                     geometry.state == Geometry::State::decoded ? kGraph : kAssumed);
  }
  if (found.class_ids && found.class_ids->table.output() != boxes.table.output()) {
    reading.set_text("classes", found.class_ids->table.name(), source_of_role(*found.class_ids));
  }
  find_mask_planes(evidence, found, reading);
  return found;
}

}  // namespace foveal::reading
