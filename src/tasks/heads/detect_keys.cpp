// The keys of a recipe whose task is "detect".
#include <algorithm>
#include <array>
#include <optional>

#include "core/error.h"
#include "tasks/heads/detect.h"

namespace foveal {
namespace {

using vision::Decoding;

constexpr int kMostClasses = 1 << 20;
constexpr int kMostCandidates = 1 << 24;

// In the order of their enumerations.
constexpr std::array<std::string_view, 6> kColumns{"box",   "objectness", "scores",
                                                   "score", "class",      "skip"};
constexpr std::array<std::string_view, 4> kLayouts{"auto", "rows_first", "columns_first",
                                                   "per_level"};
constexpr std::array<std::string_view, 6> kCodings{"corners",        "centre",    "grid_exp",
                                                   "grid_distances", "grid_tanh", "corner_size"};
constexpr std::array<std::string_view, 2> kOrders{"xy", "yx"};
constexpr std::array<std::string_view, 3> kUnits{"pixels", "canvas", "image"};
constexpr std::array<std::string_view, 4> kSuppressions{"none", "exact", "plus_one", "truncated"};

std::vector<Packed> to_columns(const std::vector<std::string>& names) {
  std::vector<Packed> columns;
  for (const std::string& name : names) {
    const auto* found = std::ranges::find(kColumns, name);
    if (found == kColumns.end()) {
      fail("output.columns holds {}; expected {}", toml_string(name), fmt::join(kColumns, ", "));
    }
    columns.push_back(static_cast<Packed>(found - kColumns.begin()));
  }
  const auto count = [&](Packed column) { return std::ranges::count(columns, column); };
  const bool valid = count(Packed::box) == 1 && count(Packed::objectness) <= 1 &&
                     count(Packed::scores) + count(Packed::score) == 1 &&
                     count(Packed::class_id) <= count(Packed::score);
  if (!columns.empty() && !valid) {
    fail(
        "output.columns is {}; expected one box, and either scores or one score with at most one "
        "class",
        names);
  }
  return columns;
}

void read_strides(Settings& settings, vision::Grid& grid) {
  const std::optional<std::vector<double>> strides = settings.numbers("strides");
  if (!strides) return;
  const double first = strides->empty() ? vision::Grid().first_stride : strides->front();
  const auto breaks_doubling = [](double one, double next) { return next != 2 * one; };
  if (first < 1 ||
      std::ranges::any_of(
          *strides, [](double stride) { return stride > 4096; }) ||
      first != static_cast<int>(first) ||
      std::ranges::adjacent_find(*strides, breaks_doubling) != strides->end()) {
    fail("output.strides is {}; expected whole numbers that double, such as [8, 16, 32]", *strides);
  }
  grid.first_stride = static_cast<int>(first);
  grid.levels = static_cast<int>(strides->size());
}

void check_head(const HeadSpec& head, const Decoding& rule) {
  if (vision::is_on_grid(rule.coding) && rule.units != vision::BoxUnits::pixels) {
    fail("output.units must be \"pixels\" for boxes that are coded on a grid");
  }
  if (std::ranges::count(head.columns, Packed::scores) > 0 &&
      head.columns.back() != Packed::scores && head.class_count == 0) {
    fail("output.columns needs its scores at the end, or else output.class_count");
  }
  if (head.layout == HeadLayout::per_level) {
    if (head.columns.empty() && head.classes.empty()) return;
    fail("output.columns and classes must be empty for layout = \"per_level\"");
  }
  if (!head.points.empty() || rule.grid.levels == 0 || rule.grid.anchors == 0) {
    fail("output.points, strides = [] and anchors = 0 need layout = \"per_level\"");
  }
}

void read_head(Settings& settings, HeadSpec& head, Decoding& rule) {
  if (const auto names = settings.texts("columns")) head.columns = to_columns(*names);
  set_if(head.layout, settings.choice<HeadLayout>("layout", kLayouts));
  set_if(head.boxes, settings.text("boxes"));
  set_if(head.scores, settings.text("scores"));
  set_if(head.classes, settings.text("classes"));
  set_if(head.objectness, settings.text("objectness"));
  set_if(head.points, settings.text("points"));
  set_if(head.class_count, settings.integer("class_count", 0, kMostClasses));
  set_if(rule.coding, settings.choice<vision::BoxCoding>("coding", kCodings));
  set_if(rule.units, settings.choice<vision::BoxUnits>("units", kUnits));
  set_if(rule.y_first, settings.choice<bool>("order", kOrders));
  read_strides(settings, rule.grid);
  set_if(rule.grid.anchors, settings.integer("anchors", 0, 64));
  set_if(rule.activation, settings.choice<vision::Activation>("activation", kActivations));
  set_if(rule.objectness_power, settings.number("objectness_power", 0, 1));
  constexpr std::array<std::string_view, 3> kBackgrounds{"none", "first", "last"};
  if (const std::optional<int> background = settings.choice<int>("background", kBackgrounds)) {
    rule.background = *background == 1 ? 0 : -1;
    head.background_last = *background == 2;
  }
  set_if(rule.class_offset, settings.integer("class_offset", -kMostClasses, kMostClasses));
  set_if(rule.multi_label, settings.flag("multi_label"));
  set_if(rule.score_inclusive, settings.flag("conf_inclusive"));
  set_if(rule.suppression, settings.choice<vision::Suppression>("nms", kSuppressions));
  set_if(rule.overlap_inclusive, settings.flag("iou_inclusive"));
  set_if(rule.class_agnostic, settings.flag("class_agnostic"));
  set_if(rule.max_candidates, settings.integer("max_candidates", 1, kMostCandidates));
  set_if(rule.clip, settings.flag("clip"));
  check_head(head, rule);
}

}  // namespace

void read_detect_keys(Settings& settings, Recipe& recipe) {
  set_if(recipe.conf, settings.number("conf", 0, 1));
  set_if(recipe.iou, settings.number("iou", 0, 1));
  set_if(recipe.max_det, settings.integer("max_det", 1, kMostDetections));
  Settings output = recipe.read_shared_keys(settings, recipe.head.boxes);
  read_head(output, recipe.head, recipe.rule);
  read_extra_keys(output, recipe.extras);
  set_if(recipe.in_graph.conf, output.number("graph_conf", 0, 1));
  set_if(recipe.in_graph.iou, output.number("graph_iou", 0, 1));
  output.refuse_unknown();
}

std::string write_detect_keys(const Recipe& recipe) {
  const HeadSpec& head = recipe.head;
  const Decoding& rule = recipe.rule;
  std::vector<std::string_view> columns(head.columns.size());
  std::ranges::transform(head.columns, columns.begin(),
                         [](Packed column) { return kColumns.at(static_cast<int>(column)); });
  std::vector<int> strides(rule.grid.levels);
  for (int level = 0; level < rule.grid.levels; ++level)
    strides[level] = rule.grid.first_stride << level;

  TomlWriter toml;
  toml.put_text("name", recipe.name);
  toml.put("conf", recipe.conf);
  toml.put("iou", recipe.iou);
  toml.put("max_det", recipe.max_det);
  recipe.write_shared_keys(toml);
  toml.put("columns", columns);
  toml.put_choice("layout", kLayouts, head.layout);
  toml.put_text("boxes", head.boxes);
  toml.put_text("scores", head.scores);
  toml.put_text("classes", head.classes);
  if (!head.objectness.empty()) toml.put_text("objectness", head.objectness);
  if (!head.points.empty()) toml.put_text("points", head.points);
  toml.put("class_count", head.class_count);
  toml.put_choice("coding", kCodings, rule.coding);
  toml.put_choice("units", kUnits, rule.units);
  toml.put_choice("order", kOrders, rule.y_first);
  toml.put("strides", strides);
  toml.put("anchors", rule.grid.anchors);
  toml.put_choice("activation", kActivations, rule.activation);
  toml.put("objectness_power", rule.objectness_power);
  toml.put_text("background", head.background_last   ? "last"
                              : rule.background == 0 ? "first"
                                                     : "none");
  toml.put("class_offset", rule.class_offset);
  toml.put("multi_label", rule.multi_label);
  toml.put("conf_inclusive", rule.score_inclusive);
  toml.put_choice("nms", kSuppressions, rule.suppression);
  toml.put("iou_inclusive", rule.overlap_inclusive);
  toml.put("class_agnostic", rule.class_agnostic);
  toml.put("max_candidates", rule.max_candidates);
  toml.put("clip", rule.clip);
  write_extra_keys(toml, recipe.extras);
  if (recipe.in_graph.conf) toml.put("graph_conf", *recipe.in_graph.conf);
  if (recipe.in_graph.iou) toml.put("graph_iou", *recipe.in_graph.iou);
  return toml.text;
}

}  // namespace foveal
