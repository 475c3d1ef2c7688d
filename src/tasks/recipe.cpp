#include "tasks/recipe.h"

#include <algorithm>
#include <array>
#include <optional>
#include <tuple>

#include "core/error.h"
#include "core/log.h"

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
constexpr std::array<std::string_view, 5> kCodings{"corners", "centre", "grid_exp",
                                                   "grid_distances", "grid_tanh"};
constexpr std::array<std::string_view, 3> kUnits{"pixels", "canvas", "image"};
constexpr std::array<std::string_view, 3> kActivations{"none", "sigmoid", "softmax"};
constexpr std::array<std::string_view, 4> kSuppressions{"none", "exact", "plus_one", "truncated"};
constexpr std::array<std::string_view, 3> kCropShapes{"box", "square", "aligned"};
constexpr std::array<std::string_view, 3> kPointUnits{"fraction", "centred", "pixels"};

std::vector<Column> to_columns(const std::vector<std::string>& names) {
  std::vector<Column> columns;
  for (const std::string& name : names) {
    const auto* found = std::ranges::find(kColumns, name);
    if (found == kColumns.end()) {
      fail("output.columns holds {}; expected {}", toml_string(name), fmt::join(kColumns, ", "));
    }
    columns.push_back(static_cast<Column>(found - kColumns.begin()));
  }
  const auto count = [&](Column column) { return std::ranges::count(columns, column); };
  const bool valid = count(Column::box) == 1 && count(Column::objectness) <= 1 &&
                     count(Column::scores) + count(Column::score) == 1 &&
                     count(Column::class_id) <= count(Column::score) &&
                     (count(Column::scores) == 0 || columns.back() == Column::scores);
  if (!columns.empty() && !valid) {
    fail(
        "output.columns is {}; expected one box, and either scores at the end or one score with "
        "at most one class",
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
  if (head.layout == HeadLayout::per_level) {
    if (head.columns.empty() && head.classes.empty()) return;
    fail("output.columns and classes must be empty for layout = \"per_level\"");
  }
  if (!head.objectness.empty() || !head.points.empty() || rule.grid.levels == 0 ||
      rule.grid.anchors == 0) {
    fail("output.objectness, points, strides = [] and anchors = 0 need layout = \"per_level\"");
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

/// These keys may stand in [output] or, as is handier in a pack's table, at the top.
void read_stage_keys(Settings& settings, CropSpec& crop) {
  set_if(crop.units, settings.choice<PointUnits>("units", kPointUnits));
  set_if(crop.activation, settings.choice<vision::Activation>("activation", kActivations));
  set_if(crop.mask_class, settings.integer("mask_class", 0, 1 << 16));
}

void read_crop(Settings& settings, CropSpec& crop) {
  set_if(crop.shape, settings.choice<vision::CropShape>("crop", kCropShapes));
  set_if(crop.margin, settings.number("margin", 0.1, 10));
  if (settings.has("margin") && crop.shape != vision::CropShape::square) {
    fail("margin applies only to crop = \"square\"");
  }
  read_stage_keys(settings, crop);
}

void read_output(Settings& settings, Recipe& recipe) {
  const bool detects = recipe.task == Recipe::Task::detect;
  std::string& name = detects ? recipe.head.boxes : recipe.crop.output;
  // `output = "x"` is short for `output.name = "x"`.
  if (settings.has_text("output")) return set_if(name, settings.text("output"));
  std::optional<Settings> table = settings.table("output");
  if (!table) return;
  set_if(name, table->text("name"));
  if (detects) {
    read_head(*table, recipe.head, recipe.rule);
    set_if(recipe.in_graph.conf, table->number("graph_conf", 0, 1));
    set_if(recipe.in_graph.iou, table->number("graph_iou", 0, 1));
  } else {
    read_stage_keys(*table, recipe.crop);
  }
  table->refuse_unknown();
}

}  // namespace

void Recipe::read(Settings& settings) {
  set_if(name, settings.text("name"));
  if (task == Task::detect) {
    set_if(conf, settings.number("conf", 0, 1));
    set_if(iou, settings.number("iou", 0, 1));
    set_if(max_det, settings.integer("max_det", 1, kMostDetections));
  } else {
    read_crop(settings, crop);
  }
  set_if(labels, settings.texts("labels"));
  if (std::optional<Settings> table = settings.table("input")) {
    input.read(*table);
    table->refuse_unknown();
  }
  if (task == Task::embed && input.fit != Fit::stretch && input.fit != Fit::centre) {
    fail("a crop's input.fit is \"stretch\" or \"centre\"");
  }
  read_output(settings, *this);
  settings.refuse_unknown();
}

std::string Recipe::to_toml() const {
  std::string toml;
  const auto put = [&](std::string_view key, const auto& value) {
    toml += fmt::format("{} = {}\n", key, value);
  };
  const auto put_name = [&](std::string_view key, const auto& names, auto value) {
    put(key, toml_string(names.at(static_cast<int>(value))));
  };
  if (task == Task::embed) {
    put_name("crop", kCropShapes, crop.shape);
    if (crop.shape == vision::CropShape::square) put("margin", crop.margin);
    put("output", toml_string(crop.output));
    return toml + "\n[input]\n" + input.to_toml();
  }

  std::vector<std::string> quoted(labels.size());
  std::ranges::transform(labels, quoted.begin(), toml_string);
  std::vector<std::string_view> columns(head.columns.size());
  std::ranges::transform(head.columns, columns.begin(),
                         [](Column column) { return kColumns.at(static_cast<int>(column)); });
  std::vector<int> strides(rule.grid.levels);
  for (int level = 0; level < rule.grid.levels; ++level)
    strides[level] = rule.grid.first_stride << level;

  put("name", toml_string(name));
  put("conf", conf);
  put("iou", iou);
  put("max_det", max_det);
  put("labels", fmt::format("[{}]", fmt::join(quoted, ", ")));
  toml += fmt::format("\n[input]\n{}\n[output]\n", input.to_toml());
  put("columns", columns);
  put_name("layout", kLayouts, head.layout);
  put("boxes", toml_string(head.boxes));
  put("scores", toml_string(head.scores));
  put("classes", toml_string(head.classes));
  if (!head.objectness.empty()) put("objectness", toml_string(head.objectness));
  if (!head.points.empty()) put("points", toml_string(head.points));
  put("class_count", head.class_count);
  put_name("coding", kCodings, rule.coding);
  put_name("units", kUnits, rule.units);
  put("strides", strides);
  put("anchors", rule.grid.anchors);
  put_name("activation", kActivations, rule.activation);
  put("objectness_power", rule.objectness_power);
  put("background", toml_string(head.background_last   ? "last"
                                : rule.background == 0 ? "first"
                                                       : "none"));
  put("class_offset", rule.class_offset);
  put("multi_label", rule.multi_label);
  put("conf_inclusive", rule.score_inclusive);
  put_name("nms", kSuppressions, rule.suppression);
  put("iou_inclusive", rule.overlap_inclusive);
  put("class_agnostic", rule.class_agnostic);
  put("max_candidates", rule.max_candidates);
  put("clip", rule.clip);
  if (in_graph.conf) put("graph_conf", *in_graph.conf);
  if (in_graph.iou) put("graph_iou", *in_graph.iou);
  return toml;
}

void Recipe::warn_of_stage_keys(std::string_view reader) const {
  for (const auto& [key, is_set, stage] :
       {std::tuple("units", crop.units.has_value(), "landmarks"),
        std::tuple("labels", !labels.empty(), "attributes"),
        std::tuple("activation", crop.activation.has_value(), "mask"),
        std::tuple("mask_class", crop.mask_class.has_value(), "mask")}) {
    if (!is_set || stage == reader) continue;
    log(LogLevel::warning, "{} has no effect: it is for the {} stage, not {}", key, stage, reader);
  }
}

}  // namespace foveal
