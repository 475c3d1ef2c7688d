// Outputs whose boxes the graph does not decode, or not in a way that can be followed. They can
// only be one of the layouts that have a built-in recipe, so each of those is put to the evidence.
#include <algorithm>
#include <array>
#include <functional>
#include <iterator>
#include <utility>

#include "core/error.h"
#include "tasks/heads/box_layout.h"
#include "tasks/reading/observation.h"
#include "tasks/reading/readers.h"

namespace foveal::reading {
namespace {

using vision::BoxCoding;

/// No offset from a cell, or logarithm of a size in strides, is larger.
constexpr float kLargestOffset = 7.5F;

constexpr std::int64_t kFewestQueries = 100;

struct KnownLayout {
  std::string_view recipe;
  /// The rows for each cell of the grid. 0 for rows that the model has chosen.
  int anchors;
  std::size_t rank = 3;
  bool may_have_columns_first = false;
};

constexpr std::array<KnownLayout, 12> kKnownLayouts{{{"end-to-end", 0},
                                                     {"rt-detr-end-to-end", 0},
                                                     {"rt-detr", 0},
                                                     {"mmdeploy", 0},
                                                     {"yolov7-nms", 0, 2},
                                                     {"paddle", 0, 2},
                                                     {"yolov5", 3, 3, true},
                                                     {"yolov8", 1, 3, true},
                                                     {"deepstream", 1},
                                                     {"yolox", 1},
                                                     {"yolox-decoded", 1},
                                                     {"fastestdet", 1, 4, true}}};

/// A layout, laid over one view of an output.
struct Trial {
  KnownLayout layout;
  Recipe recipe;
  Table table;
  /// The first column of each part, or -1.
  int box = -1, objectness = -1, scores = -1, class_id = -1;
  int score_count = 1;
  /// The output of class ids, if no column has them.
  std::string labels{};
  /// The grid that has the table's rows, if any.
  std::optional<vision::Grid> grid{};
  /// The model's files name as many classes as there are columns of scores.
  bool has_stated_classes = false;

  bool is_by_class() const { return recipe.head.columns.back() == Packed::scores; }
};

/// False if the table has too few columns, or too many.
bool lay_out(Evidence& evidence, Trial& trial) {
  int next = 0;
  for (const Packed part : trial.recipe.head.columns) {
    if (part == Packed::box) trial.box = next;
    if (part == Packed::objectness) trial.objectness = next;
    if (part == Packed::class_id) trial.class_id = next;
    if (part == Packed::score || part == Packed::scores) trial.scores = next;
    next += part == Packed::box ? 4 : 1;
  }
  const Statements& stated = evidence.statements();
  const std::optional<int> prototypes = find_prototypes(evidence, trial.table);
  const bool has_extras = stated.task == "segment" || stated.task == "pose" || stated.task == "obb";
  const auto width =
      static_cast<int>(trial.table.width() - (prototypes ? evidence.shape(*prototypes)[1] : 0));
  if (!trial.is_by_class()) {
    if (trial.class_id < 0) {
      const auto ids = class_ids_beside(evidence, {trial.table, trial.box, 4}, -1);
      if (!ids) return false;
      trial.labels = ids->table.name();
    }
    return width == next || (has_extras && width > next);
  }
  trial.score_count = width - trial.scores;
  if (has_extras && stated.classes > 0 && stated.classes < trial.score_count) {
    trial.score_count = static_cast<int>(stated.classes);
  }
  trial.has_stated_classes = stated.classes == trial.score_count;
  return trial.score_count > 0;
}

bool has_its_rows(const Evidence& evidence, Trial& trial) {
  const std::int64_t rows = trial.table.rows();
  const vision::Size canvas = evidence.canvas();
  if (trial.layout.rank == 4) {
    return trial.table.is_columns_first() &&
           rows == vision::rows_of(trial.recipe.rule.grid, canvas);
  }
  const bool is_on_a_grid = usual_grid(rows, 1, canvas) || usual_grid(rows, 3, canvas);
  if (trial.layout.anchors == 0 && trial.is_by_class() && rows < kFewestQueries) return false;
  if (trial.layout.anchors == 0) return !is_on_a_grid || evidence.statements().is_end_to_end;
  trial.grid = usual_grid(rows, trial.layout.anchors, canvas);
  return trial.grid || (trial.has_stated_classes && !is_on_a_grid &&
                        !vision::is_on_grid(trial.recipe.rule.coding));
}

bool fits_the_graph(const Evidence& evidence, const Trial& trial) {
  const Table& table = trial.table;
  const vision::Decoding& rule = trial.recipe.rule;
  const Geometry geometry = trace_geometry(table, trial.box, evidence.canvas());
  if (geometry.state == Geometry::State::decoded) {
    if (geometry.coding != (rule.coding == BoxCoding::centre ? "centre" : "corners") ||
        vision::is_on_grid(rule.coding) || geometry.is_y_first ||
        !(rule.units == vision::BoxUnits::pixels ? geometry.is_in_pixels
                                                 : geometry.is_in_fractions)) {
      return false;
    }
  } else if (geometry.state == Geometry::State::undecoded) {
    // A raw head's scores must show too that it is this one.
    const int first = trial.objectness;
    if (!vision::is_on_grid(rule.coding) || table.column(trial.box).role != Role::raw ||
        table.column(first).role != Role::probability ||
        table.column(first).has_same_layer(table.column(trial.scores))) {
      return false;
    }
  }
  const TracedColumn& front = table.column(trial.scores);
  if (rule.coding == BoxCoding::grid_tanh && front.formula.softmax_size() == 0) return false;
  const Role last = table.column(trial.scores + trial.score_count - 1).role;
  const Role id = trial.class_id < 0 ? Role::unknown : table.column(trial.class_id).role;
  return front.role == last && last <= Role::raw && id != Role::probability;
}

bool fits_the_probe(Evidence& evidence, const Trial& trial) {
  const Observation seen(evidence, trial.table, trial.layout.recipe);
  if (!seen.are_probabilities(trial.scores, trial.score_count) ||
      (trial.objectness >= 0 && !seen.are_probabilities(trial.objectness, 1)) ||
      (trial.class_id >= 0 && !seen.are_whole(trial.class_id))) {
    return false;
  }
  const vision::Decoding& rule = trial.recipe.rule;
  if (vision::is_on_grid(rule.coding)) return seen.peak(trial.box, 4) < kLargestOffset;
  const std::int64_t best = trial.objectness >= 0 ? seen.best_row(trial.objectness, 1)
                                                  : seen.best_row(trial.scores, trial.score_count);
  const ObservedBoxes boxes(seen, trial.box, best, evidence.canvas());
  return boxes.allows(rule.coding == BoxCoding::centre ? "centre" : "corners") &&
         boxes.are_fractions != (rule.units == vision::BoxUnits::pixels) &&
         boxes.is_y_first != true;
}

/// Keeps the trials that pass, if any does.
template <class Test>
void prefer(std::vector<Trial>& trials, Test test) {
  if (std::ranges::any_of(trials, test)) std::erase_if(trials, std::not_fn(test));
}

void prefer_what_is_stated(const Evidence& evidence, std::vector<Trial>& trials) {
  const Statements& stated = evidence.statements();
  const auto is_detr = [](const Trial& trial) {
    return trial.layout.recipe.starts_with("rt-detr");
  };
  if (stated.is_end_to_end) {
    prefer(trials,
           [](const Trial& trial) { return trial.layout.anchors == 0 && trial.class_id > 0; });
  }
  const bool has_queries = stated.model_type == "rt_detr" || evidence.has_operator("GridSample");
  if (has_queries || stated.is_end_to_end) {
    prefer(trials, [&](const Trial& trial) { return is_detr(trial) == has_queries; });
  }
  if (stated.classes > 0) {
    prefer(trials,
           [](const Trial& trial) { return trial.has_stated_classes || !trial.is_by_class(); });
  }
}

Reading reading_of(Evidence& evidence, const Trial& trial, const char* source) {
  Reading reading{.recipe = std::string(trial.layout.recipe), .task_source = source};
  const Table& table = trial.table;
  reading.set_text("layout", table.is_columns_first() ? "columns_first" : "rows_first", source);
  if (evidence.outputs() > 1) reading.set_text("boxes", table.name(), kAssumed);
  if (!trial.labels.empty()) reading.set_text("classes", trial.labels, kAssumed);
  if (trial.recipe.rule.coding == BoxCoding::grid_exp && trial.grid) {
    reading.set_text("coding", "grid_exp", source);
    std::vector<int> strides(trial.grid->levels);
    for (int level = 0; level < trial.grid->levels; ++level)
      strides[level] = trial.grid->first_stride << level;
    reading.set("strides", fmt::format("{}", strides), kGraph);
  }
  if (const std::optional<int> prototypes = find_prototypes(evidence, table)) {
    reading.set_text("mask_kind", "prototypes", kAssumed);
    reading.set_text("masks", evidence.name(*prototypes), kAssumed);
  }
  return reading;
}

}  // namespace

std::optional<Reading> read_known_layout(Evidence& evidence) {
  if (evidence.outputs() == 0) return std::nullopt;
  const int output = evidence.candidates()[0];
  const std::size_t rank = evidence.shape(output).size();
  std::vector<Trial> trials;
  for (const Table& table : box_tables(evidence, output)) {
    // One row of numbers is far more often a classifier's.
    if (rank == 2 && table.rows() > 0) continue;
    for (const KnownLayout& layout : kKnownLayouts) {
      if (layout.rank != rank || (table.is_columns_first() && !layout.may_have_columns_first))
        continue;
      Trial trial{layout, builtin_recipe(layout.recipe), table};
      if (lay_out(evidence, trial) && has_its_rows(evidence, trial) &&
          fits_the_graph(evidence, trial)) {
        trials.push_back(std::move(trial));
      }
    }
  }
  prefer_what_is_stated(evidence, trials);
  prefer(trials, [](const Trial& trial) { return trial.grid.has_value(); });
  if (trials.empty()) return std::nullopt;

  const Statements& stated = evidence.statements();
  const Trial& first = trials[0];
  if (trials.size() == 1 && (stated.is_end_to_end || !stated.task.empty())) {
    return reading_of(evidence, first, kMetadata);
  }
  if (trials.size() == 1 && vision::is_on_grid(first.recipe.rule.coding) &&
      first.table.column(first.scores).role == Role::probability) {
    return reading_of(evidence, first, kGraph);
  }
  // A transformer's tokens have the shape of chosen rows, and are not worth a run.
  const bool has_features = std::ranges::any_of(
      first.table.column(0).formula.leaves(),
      [](const Term* leaf) { return is_any(leaf->node, {"LayerNormalization", "ReduceMean"}); });
  if (has_features && !first.grid) return std::nullopt;

  std::erase_if(trials, [&](const Trial& trial) { return !fits_the_probe(evidence, trial); });
  prefer(trials, [](const Trial& trial) {
    return trial.layout.recipe == "yolox-decoded" && trial.table.column(2).formula.has("Exp");
  });
  // A last column of zeros is as whole as class ids are.
  prefer(trials, [](const Trial& trial) { return trial.has_stated_classes; });
  if (trials.empty()) return std::nullopt;
  if (trials.size() == 1) return reading_of(evidence, trials[0], kAssumed);
  std::vector<std::string_view> names;
  for (const Trial& trial : trials) {
    if (std::ranges::count(names, trial.layout.recipe) == 0) names.push_back(trial.layout.recipe);
  }
  return Reading{.refusal =
                     fmt::format("the outputs {} fit several recipes; name one (--recipe): {}",
                                 evidence.text(), fmt::join(names, ", "))};
}

std::optional<Reading> read_levels(Evidence& evidence) {
  if (evidence.outputs() < 6) return std::nullopt;
  for (int output = 0; output < evidence.outputs(); ++output) {
    if (evidence.shape(output).size() < 2) return std::nullopt;
  }
  const vision::Size canvas = evidence.canvas();
  const ModelOutputs outputs(evidence.model(), {.size = canvas});
  for (const std::string_view name : {"yunet", "scrfd"}) {
    try {
      const BoxLayout layout = bind_levels(outputs, builtin_recipe(name));
      std::int64_t rows = 0;
      bool has_probabilities = true;
      for (const int output : layout.scores.outputs) {
        const Table scores(evidence, output, std::ssize(evidence.shape(output)) - 1);
        rows += scores.rows();
        has_probabilities &= scores.column(0).role == Role::probability;
      }
      // Any anchor-free detector of one class could have a box a cell, and no points.
      const bool is_telling = layout.points.exists() || layout.rule.grid.anchors > 1;
      if (is_telling && has_probabilities && rows == vision::rows_of(layout.rule.grid, canvas)) {
        return Reading{.recipe = std::string(name), .task_source = kGraph};
      }
    } catch (const InvalidInput&) {
      continue;  // The outputs are not this family's.
    }
  }
  return std::nullopt;
}

}  // namespace foveal::reading
